"""DICOM alone: receive, send, series to volume, and the writers of results."""

PRODUCT = "Pulmonode"
LUNG_WINDOW_HU = (-600, 1500)
"""Level and width."""
