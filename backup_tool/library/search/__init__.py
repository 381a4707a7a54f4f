"""Finding chats by their words. Start reading at `search.py`."""
