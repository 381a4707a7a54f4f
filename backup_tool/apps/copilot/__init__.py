"""GitHub Copilot Chat. Its chats are stored by VS Code itself."""
