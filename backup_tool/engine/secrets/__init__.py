"""Finding and masking secrets in stored files and rows. See docs/guides/privacy.md."""
