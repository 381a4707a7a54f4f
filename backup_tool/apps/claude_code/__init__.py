"""Claude Code: the terminal client, its editor extensions, and the Code tab of Claude Desktop."""
