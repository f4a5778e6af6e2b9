"""The networks, their weights, the pipeline, training and FROC. No DICOM, SQL or Celery."""
