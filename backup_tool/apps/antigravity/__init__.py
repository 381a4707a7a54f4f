"""Google Antigravity: the IDE, the desktop app and the `agy` command."""
