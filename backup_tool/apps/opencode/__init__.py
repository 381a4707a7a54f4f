"""OpenCode, and what Kilo Code 7 shares with it.

OpenCode has kept its chats, which it calls sessions, in three formats: JSON files in `storage/`, the tables
of version 1, and those of version 2. Each upgrade copies them once and never reads the originals again.
So a chat that is only in an older format is a remnant, unless the upgrade has yet to reach it.
"""
