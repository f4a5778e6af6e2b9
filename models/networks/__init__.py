"""The networks of each stage, and their weight files."""
