"""The list of the secrets that snapshots hold. See docs/guides/privacy.md."""
