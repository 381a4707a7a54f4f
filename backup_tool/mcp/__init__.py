"""The MCP server: a front end for AI assistants. Like the command line, it only calls the API."""
