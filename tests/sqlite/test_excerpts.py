"""An excerpt has the schema and settings of its source, and only the chosen rows."""

from contextlib import closing

import apsw

from backup_tool.sqlite.excerpts import Rows, excerpt, has_same_rows

SETTINGS = {"page_size": 1024, "auto_vacuum": 2, "user_version": 7, "application_id": 9}
SCHEMA = """
CREATE TABLE items (key TEXT UNIQUE, value); CREATE VIRTUAL TABLE words USING fts5 (text);
INSERT INTO items VALUES ('chat.1', 'one'), ('other', 'left out'), ('chat.2', 'two');
INSERT INTO words VALUES ('first');
"""
CHOSEN = [Rows("items", "chat."), Rows("words")]


def test_it_is_the_same_whether_made_afresh_or_from_an_earlier_one():
    with closing(apsw.Connection(":memory:")) as source:
        for name, value in SETTINGS.items():
            source.pragma(name, value)
        source.execute(SCHEMA)
        with excerpt(source, CHOSEN) as earlier:
            source.execute("DELETE FROM items WHERE key = 'chat.1'; INSERT INTO words VALUES ('second')")
            assert not has_same_rows(source, earlier, CHOSEN)
            for start in (None, earlier):
                with excerpt(source, CHOSEN, start) as copy:
                    assert {name: copy.pragma(name) for name in SETTINGS} == SETTINGS
                    assert copy.execute("SELECT * FROM items").fetchall() == [("chat.2", "two")]
                    assert copy.execute("SELECT count(*) FROM words('first OR second')").get == 2
                    assert has_same_rows(source, copy, CHOSEN)
