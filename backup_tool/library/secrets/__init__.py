"""The list of the secrets that snapshots hold. See docs/privacy.md."""
