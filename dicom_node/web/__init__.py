"""DICOMweb: STOW-RS in and out, and QIDO-RS and WADO-RS to a PACS."""

WADO = "WADO-RS"
