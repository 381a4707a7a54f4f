"""Reading SQLite databases below the level of SQL, and filtering them."""
