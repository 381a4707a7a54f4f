"""The names of the folders in which Cursor's agents keep chats outside the editor's database."""

AGENT_STORES = "AgentStores/cursor_agent_stores"

HOST_SESSIONS = "User/globalStorage/anysphere.cursor-agent-host/sessions"

SDK_STORES = "projects/*/sdk-agent-store/*"
