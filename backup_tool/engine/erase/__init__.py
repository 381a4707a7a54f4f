"""Rewriting all that a repository holds without some chats or secrets."""
