"""Image processing that needs no weights."""
