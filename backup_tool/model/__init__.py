"""The values that apps and the engine exchange: views, chats, outlines and changes."""
