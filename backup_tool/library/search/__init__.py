"""Finding chats by their words."""
