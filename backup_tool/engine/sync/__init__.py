"""Merges the chats of the other machines that push to the same destination."""
