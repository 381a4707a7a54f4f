"""Codex: the terminal client, the editor extension and the app server, which share one store."""
