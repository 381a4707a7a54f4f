"""The names of Antigravity's files, and of the places in them that list its chats."""

HUB_FILE, CLI_FILE = "agyhub_summaries_proto.pb", "jetbox_summaries_proto.pb"
SUMMARIES = "conversation_summaries.db"
HISTORY, PROJECTS = "history.jsonl", "config/projects"

EDITOR_KEY = "antigravityUnifiedStateSync.trajectorySummaries"
TABLE, ID = "conversation_summaries", "conversation_id"
