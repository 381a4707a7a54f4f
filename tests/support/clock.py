from datetime import datetime


class Clock:
    """Starts on a Monday at 05:00, local time."""

    def __init__(self):
        self.now = datetime(2026, 1, 5, 5).astimezone().timestamp()

    def __call__(self):
        return self.now

    def wait(self, days=0, hours=0, minutes=0):
        self.now += ((days * 24 + hours) * 60 + minutes) * 60
