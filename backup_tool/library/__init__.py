"""The archive as a library: finding, labelling, reading and exporting chats. It never writes to an app."""
