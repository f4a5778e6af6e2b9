from datetime import timedelta

from pulmonode.plugin.db.clock import system_clock


class ManualClock:
    """Stands still until it is moved, forward or back."""

    def __init__(self):
        self.moment = system_clock()

    def __call__(self):
        return self.moment

    def advance(self, seconds):
        self.moment += timedelta(seconds=seconds)
