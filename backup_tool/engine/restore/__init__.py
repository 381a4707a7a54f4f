"""Plans how to put saved chats back. Start at `restore.py`; `engine/write` carries the plans out."""
