"""Listing, searching, labelling and exporting chats, live or saved. Nothing here writes to an app."""
