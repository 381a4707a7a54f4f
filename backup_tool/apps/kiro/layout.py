"""The names under which Kiro keeps its executions, and its command-line agent its chats."""

import hashlib

CLI_DATABASE = "data.sqlite3"
CLI_KEYS = {"conversations_v2": ("key", "conversation_id"), "conversations": ("key",)}
CLI_MIGRATIONS = "migrations"
CLI_TABLES = (*CLI_KEYS, CLI_MIGRATIONS)


def hashed(name: str) -> str:
    return hashlib.sha256(name.encode("utf-8", "replace")).hexdigest()[:32]


SAVES, LIST = hashed("KIRO::EXECUTION::SAVES"), hashed("KIRO::EXECUTION::METADATA")
