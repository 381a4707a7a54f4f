"""Turning chats into documents."""
