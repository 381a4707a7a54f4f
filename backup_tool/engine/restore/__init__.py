"""Choosing saved versions of chats, and planning how to put them back."""
