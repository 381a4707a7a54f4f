"""Decides what is withheld from a backup, and edits files and rows to fit. See docs/guides/privacy.md."""
