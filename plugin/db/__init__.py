"""The SQL engine and tables."""
