"""Reads SQLite databases, also below the level of SQL, and takes their credentials out."""
