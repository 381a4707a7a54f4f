"""Writing a snapshot as one portable file, and importing such files. See docs/guides/archives.md."""
