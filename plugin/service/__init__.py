"""The running service: intake, jobs, worker and outbox."""
