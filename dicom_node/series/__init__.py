"""From files to a volume."""
