"""The copy elsewhere: push, pull, and checking it. See docs/guides/off-site.md."""
