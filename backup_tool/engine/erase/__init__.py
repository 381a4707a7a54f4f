"""`erase`: rewriting all that a repository holds without some chats or secrets. See docs/guides/privacy.md."""
