"""Intake, identity, and fetching from the PACS."""
