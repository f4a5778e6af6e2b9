"""Routing, deliveries and storage commitment."""
