"""The demonstration: a generated chest, a stand-in scanner and a stand-in PACS."""
