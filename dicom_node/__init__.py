"""DICOM alone: receive, send, series to volume, and the SR and SEG writers."""
