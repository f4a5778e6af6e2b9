"""Datasets: their format, and how they are prepared."""
