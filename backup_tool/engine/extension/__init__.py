"""Packs the editor extension, and installs it into the editors of the VS Code family."""
