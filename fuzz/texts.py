"""Fuzz targets for text of no fixed format: what may hold a secret, an app's settings, and a query."""

import base64
import json
from contextlib import closing, suppress

import apsw
import zstandard

from backup_tool.engine.privacy.encodings import ZSTD, CannotUnpack, edit_record, possible_readings
from backup_tool.library.search import words
from backup_tool.library.search.query import Query
from backup_tool.system.git import remote_of
from backup_tool.system.json_editor import JsonEditor
from backup_tool.toolkit import protobuf
from fuzz.target import as_file, target

_SECRET = b"made-up-value-0123456789-abcdefghij"


def _encodings() -> list[bytes]:
    text = json.dumps({"text": f"\x1b[1m{_SECRET.decode()}\n"}).encode()
    message = protobuf.encode(1, protobuf.encode(2, text)) + protobuf.encode_integer(3, 5)
    nested = b'{"state": "~%s", "hex": "%s"}' % (base64.b64encode(message), text.hex().encode())
    return [text, message, nested, zstandard.compress(nested), text.decode().encode("utf-16")]


@target(_encodings)
def encoded_record(data: bytes) -> None:
    """A record with nothing to mask stays as it is, and a masked one keeps its length."""
    assert next(iter(list(possible_readings(data)))) == data
    with suppress(CannotUnpack):
        assert edit_record(data, lambda plain: plain) == data
        masked = edit_record(data, lambda plain: plain.replace(_SECRET, b"*" * len(_SECRET)))
        assert len(masked) == len(data) or data.startswith(ZSTD)


def _settings() -> list[bytes]:
    hooks = {"hooks": {"Stop": [{"command": "a // b"}]}, "n": 1.5}
    commented = '\ufeff{ // one\r\n\t"a": [1, /* two */ 2],\r\n\t"hooks": {} // three\r\n}'
    return [json.dumps(hooks).encode(), json.dumps(hooks, indent=2).encode(), commented.encode()]


@target(_settings)
def settings_file(data: bytes) -> None:
    """Setting a value and removing it again changes no other."""
    keys = ("hooks", "of chatbak", 0)
    try:
        editor = JsonEditor(data.decode())
        before = editor.value
        editor.set(keys, "run")
    except (ValueError, RecursionError):  # for which `setup` leaves the file as it is, and says why
        assert data not in _settings()
        return
    assert editor.get(keys) == "run"
    editor.remove(keys)
    assert repr(_besides_hooks(editor.value)) == repr(_besides_hooks(before))
    assert repr(editor.get(["hooks", "Stop"])) == repr(before.get("hooks", {}).get("Stop"))


def _besides_hooks(settings: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in settings.items() if key != "hooks"}


@target(lambda: [b'why doesn\'t "sign in" work in C++?', "NEAR(a*) -b:^ 検索 é_x".encode()])
def search_query(data: bytes) -> None:
    """Any text is a query that the index accepts."""
    query = Query(text := data.decode(errors="surrogateescape"))
    query.terms_in(text)
    with closing(apsw.Connection(":memory:")) as index:
        index.execute(f'CREATE VIRTUAL TABLE t USING fts5(words, tokenize = "{words.TOKENIZER}")')
        for term in (*query.terms, *query.runs):
            if term.expression:
                assert index.execute("SELECT count(*) FROM t WHERE t MATCH ?", [term.expression]).get == 0


@target(
    lambda: [b'[core]\n\tbare = false\n[remote "origin"]\n\turl = https://ada:key@example.com:22/a/B.git\n']
)
def git_config(data: bytes) -> None:
    """A remote is spelled as a host and a path."""
    with as_file(".git/config", data) as path:
        remote = remote_of(path.parent.parent) or ""
    assert ":" not in remote
    assert "//" not in remote
