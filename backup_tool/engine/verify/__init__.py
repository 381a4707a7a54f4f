"""Checking that the repository is whole."""
