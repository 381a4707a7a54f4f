"""Kiro: the IDE before and since 1.0, and the command-line client."""
