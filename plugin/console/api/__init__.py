"""What programs call: the JSON API, health and metrics."""
