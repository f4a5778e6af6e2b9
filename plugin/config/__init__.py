"""Settings, secrets, logging and the errors that users see."""
