"""Scan in, findings out. No database."""
