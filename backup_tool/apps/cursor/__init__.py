"""Cursor: the editor, its Agents Window and its command-line agent."""
