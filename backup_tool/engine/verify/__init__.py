"""Checking that the repository is intact."""
