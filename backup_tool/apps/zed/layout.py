"""The names of Zed's files and tables."""

THREADS_DATABASE, THREADS = "threads/threads.db", "threads"

SIDEBAR_DATABASES, SIDEBAR, MIGRATIONS = "db/*/db.sqlite", "sidebar_threads", "migrations"

TEXT_FOLDER, TEXT_SUFFIX = "conversations", ".zed.json"
