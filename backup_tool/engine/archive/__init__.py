"""One snapshot as one portable file, and back. See docs/guides/archives.md."""
