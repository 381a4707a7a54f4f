"""The copy elsewhere: push, pull, and checking it. See docs/off-site.md."""
