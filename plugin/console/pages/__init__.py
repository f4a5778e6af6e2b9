"""The console's pages, with their templates and static files."""
