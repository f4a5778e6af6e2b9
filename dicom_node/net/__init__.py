"""DIMSE: storage, query and retrieve, and storage commitment."""
