"""`continue`: going on with a chat, in its own app or in another."""
