"""The places of the database in which Cline lists its sessions, and the name of its table."""

DATABASE, MOVED_DATABASE, TABLE = "db/sessions.db", "sessions.db", "sessions"
