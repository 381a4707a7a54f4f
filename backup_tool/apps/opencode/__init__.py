"""OpenCode, and what Kilo Code 7 shares with it."""
