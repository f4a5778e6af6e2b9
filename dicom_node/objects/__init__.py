"""The writers of our DICOM objects."""
