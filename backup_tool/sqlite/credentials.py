"""Tells which tables, rows and JSON members of a database are credentials.

An app lists the logins that it knows. Names find the others, but only for whole tables and in tables of
settings. A chat record is never touched, whatever its fields are called.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Self

import apsw
from blake3 import blake3

from backup_tool.sqlite.excerpts import Rows, condition_for
from backup_tool.sqlite.names import (
    belongs_to_a_chat,
    has_chat_columns,
    holds_credentials,
    holds_messages,
    is_about_chats,
    is_credential_key,
    is_credential_name,
    is_private_editor_row,
    words_of,
)
from backup_tool.sqlite.rows import Cell, Row, Table, Text, from_schema

VERSION = 4
"""Raise this when the rules change, so that databases which have not changed are stored again."""

EDITOR_TABLE = "ItemTable"
NO_LOGINS = (Rows(""),)
"""The `logins` of a database whose tables the model names, so that no name marks a credential."""

_LOGIN_TABLES = {"auth", "oauth", "credential", "credentials", "secrets", "logins", "passwords", "cookies"}
_PERHAPS_LOGIN_TABLES = {"account", "accounts", "tokens", "keys", "provider", "providers", "connections"}
_SETTINGS = {"setting", "settings", "config", "configuration", "preference", "preferences", "prefs"}
_STATE = {"state", "kv", "meta", "metadata", "properties", "options", "key", "value", "keyvalue"}
_GENERIC = {"app", "user", "global", "local", "store", "storage", "table", "scoped"}
_BOOKKEEPING = {"version", "schema", "migration", "migrations", "migrated"}

_JSON_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|[{}\[\]]', re.DOTALL)
_CHAT_MEMBERS = {"messages", "conversation", "conversations", "history", "bubbles", "turns", "chats"}
_SURROGATE_PAIR = re.compile("[\U00010000-\U0010ffff]")
_UTF16_STARTS = {
    start.encode(name): name for name in ("utf-16-le", "utf-16-be") for start in "\ufeff{[ \t\r\n"
}


class Credentials:
    """The credentials in one table, and which of its rows a restore must leave as they are."""

    def __init__(
        self, table: str, columns: Sequence[str], logins: Sequence[Rows], encoding: str = "utf-8"
    ) -> None:
        self.table, self._encoding = table, encoding
        self._listed = [rows for rows in logins if rows.table == table]
        names_count = logins != NO_LOGINS
        is_named = names_count and _is_login_table(table, columns)
        self.fill_the_table = is_named or any(not rows.prefix for rows in self._listed)
        """Every row is a credential."""
        self.are_among_chats = any(rows.among_chats for rows in self._listed)
        """The table holds chats, so it is too large to search row by row."""
        by_name = {column.lower(): column for column in columns}
        self._key, self._value = by_name.get("key") or by_name.get("name"), by_name.get("value")
        words = set(words_of(table))
        has_pairs = names_count and bool(self._key and self._value) and not is_about_chats(table)
        self._holds_settings = has_pairs and (table == EDITOR_TABLE or bool(words & _SETTINGS))
        self._holds_state = self._holds_settings or (has_pairs and words <= _STATE | _GENERIC)

    @classmethod
    def of(cls, table: Table, logins: Sequence[Rows]) -> Self:
        return cls(table.name, table.columns, logins, table.encoding)

    @classmethod
    def in_database(cls, connection: apsw.Connection, logins: Sequence[Rows]) -> list[Self]:
        """Return an instance for each table of the database that can hold credentials."""
        names = from_schema(connection, "SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage")
        found = (cls.of(Table(connection, name), logins) for name in names)
        return [each for each in found if each.fill_the_table or each._holds_state or each._listed]

    @property
    def condition(self) -> tuple[str, list[Cell]]:
        """The SQL condition, with its values, that picks every row which could be a credential or setting."""
        if self.fill_the_table or self._holds_state:
            return "1", []
        if self._listed and self._encoding != "utf-8":  # the prefixes would be compared as UTF-8
            return "1", []
        return condition_for(self.table, self._listed)

    def may_be_on(self, page: bytes) -> bool:
        """Say whether a page of the table may have the start of a row that is a credential."""
        prefixes = (rows.prefix.encode(self._encoding) for rows in self._listed)
        return not self.are_among_chats or any(prefix in page for prefix in prefixes)

    def removed_from(self, row: Row) -> Row | None:
        """Return the row as it may be stored, or None if all of it is a credential.

        A credential inside a JSON value becomes an empty string, padded with spaces to its old length.
        """
        if self._is_credential(row):
            return None
        value = self._stored_value_of(row)
        blanked, encoding = bytearray(value), self._encoding_of(value)
        empty, space = '""'.encode(encoding), " ".encode(encoding)
        for start, end in self._member_spans(row):
            blanked[start:end] = empty + space * ((end - start) // len(space) - 2)
        if blanked == value:
            return row
        return {**row, self._value or "value": type(value)(blanked)}

    def values_in(self, row: Row) -> list[bytes]:
        """Return the values that `removed_from` takes out of the row. The key of a setting is not one."""
        value = self._stored_value_of(row)
        if not self._is_credential(row):
            quote = len('"'.encode(self._encoding_of(value)))
            return [value[start + quote : end - quote] for start, end in self._member_spans(row)]
        if self._key and self._value:
            return [bytes(value)]
        return [bytes(cell) for cell in row.values() if isinstance(cell, bytes)]

    def stays_in_restore(self, row: Row) -> bool:
        """Say whether the row is a login, a setting or another app's, which no restore may change."""
        if self._is_credential(row) or self._listed_members(row):
            return True
        key = self._key_of(row)
        if self._holds_settings and not self._is_chat_record(key):
            return self.table == EDITOR_TABLE or _BOOKKEEPING.isdisjoint(words_of(key))
        return next(self._member_spans(row), None) is not None

    def _is_credential(self, row: Row) -> bool:
        if self.fill_the_table or any(self._matches(rows, row) and not rows.members for rows in self._listed):
            return True
        if not self._holds_state:
            return False
        key = self._key_of(row)
        if self.table == EDITOR_TABLE and is_private_editor_row(key, self._value_of(row)):
            return True
        return is_credential_key(key) and not self._is_chat_by_content(row)

    def _member_spans(self, row: Row) -> Iterator[tuple[int, int]]:
        listed, value = self._listed_members(row), self._value_of(row)
        is_setting = self._holds_state and not self._is_chat_record(self._key_of(row))
        if is_setting and not self._holds_settings:
            is_setting = not self._is_chat_by_content(row)
        if (listed or is_setting) and value[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
            unit = len(" ".encode(self._encoding_of(self._stored_value_of(row))))
            yield from ((start * unit, end * unit) for start, end in _credential_strings(value, listed))

    def _is_chat_record(self, key: str) -> bool:
        """Say whether a key names a chat. One such as `composer.settings` is about chats, but holds none."""
        is_setting = self._holds_settings and " " not in key and not _SETTINGS.isdisjoint(words_of(key)[-1:])
        return is_about_chats(key) and not is_setting

    def _is_chat_by_content(self, row: Row) -> bool:
        """Say whether a row holds a chat. A table such as `kv` can file one under any key, even its title."""
        value = self._value_of(row)
        is_titled = not self._holds_settings and " " in self._key_of(row) and b" " in value
        return is_titled or holds_messages(value)

    def _listed_members(self, row: Row) -> tuple[str, ...]:
        return tuple(name for rows in self._listed if self._matches(rows, row) for name in rows.members)

    def _key_of(self, row: Row) -> str:
        return str(Text(self._readable(row.get(self._key or "key"))))

    def _value_of(self, row: Row) -> bytes:
        return self._readable(self._stored_value_of(row))

    def _stored_value_of(self, row: Row) -> bytes:
        value = row.get(self._value or "value")
        return value if isinstance(value, bytes) else b""

    def _matches(self, rows: Rows, row: Row) -> bool:
        cell = row.get(rows.column)
        if not isinstance(cell, bytes) or not (key := self._readable(cell)).startswith(rows.prefix.encode()):
            return False
        return not (rows.among_chats and belongs_to_a_chat(str(Text(key)), self._value_of(row)))

    def _readable(self, cell: Cell) -> bytes:
        """Return a text or a blob for the rules to read. UTF-16 becomes ASCII, one byte for every two."""
        if not isinstance(cell, bytes):
            return b""
        if (encoding := self._encoding_of(cell)) == "utf-8":
            return cell
        text = cell[: len(cell) // 2 * 2].decode(encoding, "surrogatepass").replace("\ufeff", " ")
        return _SURROGATE_PAIR.sub("??", text).encode("ascii", "replace")

    def _encoding_of(self, cell: bytes) -> str:
        """Return the database's encoding, unless the value is JSON in UTF-16, as web views store it."""
        if isinstance(cell, Text) and self._encoding != "utf-8":
            return self._encoding
        return _UTF16_STARTS.get(cell[:2], "utf-8")


def filter_name(logins: Sequence[Rows]) -> str:
    """Return a short digest of the rules, which a snapshot records with each image that they filtered."""
    return blake3(repr((VERSION, [astuple(rows) for rows in logins])).encode()).hexdigest(4)


def _is_login_table(table: str, columns: Sequence[str]) -> bool:
    words = words_of(table)
    if has_chat_columns(columns):
        return False
    if is_about_chats(table) and not {"auth", "oauth"}.intersection(words):
        return False
    if _LOGIN_TABLES.intersection(words) or (is_credential_name(table) and words != ("token",)):
        return True
    # "tokens" is more often a count, so such a name needs a column to bear it out.
    has_secret_column = any(is_credential_name(column) and column.lower() != "token" for column in columns)
    return has_secret_column and bool({"token", *_PERHAPS_LOGIN_TABLES}.intersection(words))


def _credential_strings(document: bytes, listed: tuple[str, ...]) -> Iterator[tuple[int, int]]:
    """Yield where each string that is a credential starts and ends, quotes included.

    This reads tokens instead of parsing, so that every other byte stays, and a torn document works too.
    """
    path: list[str] = []
    name = ""
    for token in _JSON_TOKEN.finditer(document):
        text = token[0]
        if token[1]:
            name = text[1 : -len(token[1]) - 1].decode(errors="replace")
            continue
        if text in (b"{", b"["):
            path.append(name)
        elif text in (b"}", b"]"):
            del path[-1:]
        elif len(text) > 2 and _is_credential_member([*path[1:], name], text, listed):
            yield token.span()
        name = ""


def _is_credential_member(path: list[str], text: bytes, listed: tuple[str, ...]) -> bool:
    if path[0].startswith(listed):
        return True
    if any(name.lower() in _CHAT_MEMBERS for name in path):
        return False
    if any(map(holds_credentials, path)):
        return True
    is_document = text.startswith((b'"{', b'"['))  # JSON inside a string
    inner = text[1:-1].replace(b'\\"', b'"')
    return is_document and next(_credential_strings(inner, ()), None) is not None
