"""Scoring of detection and measurement against reference labels."""
