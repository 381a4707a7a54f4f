"""Cline: the extension for VS Code, its forks and JetBrains, and the command-line client."""
