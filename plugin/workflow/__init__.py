"""Whatever changes a study's state."""
