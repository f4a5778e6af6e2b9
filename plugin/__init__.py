"""The application: commands, console, service, workflow and analysis."""
