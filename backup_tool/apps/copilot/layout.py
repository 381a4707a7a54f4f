"""The names of the folders that hold Copilot's chats, and of the row that lists them."""

OF_WORKSPACE, OF_EMPTY_WINDOW = "chatSessions", "emptyWindowChatSessions"

INDEX_KEY = "chat.ChatSessionStore.index"
