"""Deciding which snapshots and lost chats to keep, and removing the rest."""
