"""Findings in, bytes out."""
