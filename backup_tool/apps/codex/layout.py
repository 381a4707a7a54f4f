"""The names of Codex's indexes and of their tables."""

DATABASES_ROLE = "databases"

STATE, THREADS, MIGRATIONS = "state", "threads", "_sqlx_migrations"
NAMES = "session_index.jsonl"
OWNED = {
    "thread_spawn_edges": "child_thread_id",
    "thread_dynamic_tools": "thread_id",
    "thread_attachments": "thread_id",
    "thread_read_receipts": "thread_id",
}
"""The other tables that have rows for a chat, each with the column that names the chat."""
GROUPINGS = (
    ("thread_section_id", "thread_sections", "id"),
    ("project_id", "projects", "id"),
    ("project_id", "project_roots", "project_id"),
)
"""The foreign keys of `threads`, each with the table and the column that it refers to."""
STORED_TABLES = (THREADS, MIGRATIONS, "backfill_state", *OWNED, *(table for _, table, _ in GROUPINGS))
HISTORY, PROGRESS = "thread_history", "thread_history_projection_state"
HISTORY_TABLES = ("thread_realtime_items", "thread_items", "thread_turns", PROGRESS)
"""The tables that Codex displays a chat from. Deleting a row of the last one empties the first by trigger."""
