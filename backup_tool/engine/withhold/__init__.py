"""The commands that keep things out of a backup: `erase` and `ignore`. See docs/guides/privacy.md."""
