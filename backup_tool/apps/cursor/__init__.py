"""Cursor: the editor with its Agents Window, and the command-line agent.

Start at `app.py`, which names the editor's parts. `read.py` finds chats, `restore.py` puts them back with
`relist.py` and `attachments.py`, and `relink.py` and `doctor.py` move them between workspaces. `cli_app.py`
and `cli.py` are the command-line agent. The records themselves are in `formats/`.
"""
