"""Unattended runs: installing the schedule, doing what is due, and telling the user how it went."""
