"""Judges the names of tables, keys and JSON members by their whole words."""

import re
from collections.abc import Iterable
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIALS = {
    *("token", "secret", "password", "passwd", "passphrase", "credential", "credentials"),
    *("apikey", "authorization", "cookie", "jwt", "accesstoken", "refreshtoken"),
}
_KINDS_OF_KEY = {
    *("api", "access", "secret", "private", "license", "auth", "subscription"),
    *("ai", "openai", "claude", "anthropic", "google", "gemini", "azure", "aws", "bedrock"),
}
_KINDS_OF_TOKEN = {"access", "refresh", "auth", "oauth", "api", "mcp"}
_CREDENTIAL_GROUPS = {"auth", "oauth", "secret", "secrets", "credential", "credentials"}
_MEMBERS_WITH_CREDENTIALS = {"credentials", "secrets", "auth", "oauth", "headers", "env", "cookies"}
_CHAT_WORDS = {
    f"{word}{plural}"
    for word in (
        *("chat", "aichat", "conversation", "message", "thread", "session", "turn", "prompt", "bubble"),
        *("composer", "agent", "task", "transcript", "generation", "draft", "notepad", "plan"),
    )
    for plural in ("", "s")
}
_ID_OR_PATH = re.compile(r"[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-|[0-9a-f]{24}|://|^/|^[A-Za-z]:[\\/]")
_CHAT_ID_SEGMENT = re.compile(r"(?i):(?:task-|(?:bc-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?::|$))")

_CHAT_COLUMNS = {"message", "messages", "prompt", "transcript", "conversation"}
_TURNS = re.compile(rb'"(?:messages|conversation|bubbles|turns)"\s*:\s*\[\s*\{')
_SPEAKER = re.compile(rb'"role"\s*:\s*"(?:user|assistant|model|tool)"')
_SPEECH = re.compile(rb'"(?:content|parts|text)"\s*:')

PRIVATE_EDITOR_KEYS = ("secret://", "terminal.", "memento/webview", "memento/mainThread")
_EXTENSION_ID = re.compile(r"([A-Za-z0-9][\w-]*)\.(?:[a-z0-9][a-z0-9_-]*|[A-Z][\w-]*)")
_EDITORS_OWN = {"workbench", "cursor", "anysphere", "glass", "aiService", "interactive"}


@lru_cache(4096)
def words_of(name: str) -> tuple[str, ...]:
    """Split `openAIKey`, `open_ai_key` or `open-ai.key` into lower-case words."""
    return tuple(word.lower() for word in _WORD.findall(name))


def is_credential_name(name: str) -> bool:
    """Say whether a name ends as that of a credential does: `accessToken`, but not `tokenCount`."""
    before, last = ("", "", *words_of(name.removesuffix("Id").removesuffix("_id")))[-2:]
    if last in ("key", "keys"):
        return before in _KINDS_OF_KEY
    if last == "tokens":
        return before in _KINDS_OF_TOKEN
    return last in _CREDENTIALS


def holds_credentials(member: str) -> bool:
    """Say whether a JSON member is named as a credential, or as a group of them such as `env`."""
    return is_credential_name(member) or not _MEMBERS_WITH_CREDENTIALS.isdisjoint(words_of(member)[-1:])


def is_credential_key(key: str) -> bool:
    """Say whether a settings row is a credential, such as `cursorAuth/cachedEmail` or `mcp.apiKey`."""
    if _ID_OR_PATH.search(key):
        return False
    if is_about_chats(key):
        # A chat may be filed under its title, so this takes a name that no title ends with.
        return words_of(key)[-1] != "secret" and " " not in key and is_credential_name(key)
    return is_credential_name(key) or not _CREDENTIAL_GROUPS.isdisjoint(words_of(key))


def is_about_chats(name: str) -> bool:
    """Say whether a table or a row may hold chats or list them."""
    return not _CHAT_WORDS.isdisjoint(words_of(name)) or bool(_ID_OR_PATH.search(name))


def has_chat_columns(columns: Iterable[str]) -> bool:
    """Say whether a table holds what was said, whatever it is called."""
    names = {column.lower() for column in columns}
    return bool(names & _CHAT_COLUMNS or ("role" in names and names & {"content", "parts", "text"}))


def holds_messages(value: bytes) -> bool:
    """Say whether JSON has the members of a message or a chat, whatever its key is."""
    return bool(_TURNS.search(value) or (_SPEAKER.search(value) and _SPEECH.search(value)))


def belongs_to_a_chat(key: str, value: bytes) -> bool:
    """Say whether a row is filed under a chat's id, as in `family:ID:part`, or holds messages."""
    return bool(_CHAT_ID_SEGMENT.search(key)) or holds_messages(value)


def is_private_editor_row(key: str, value: bytes) -> bool:
    """Say whether a row of a VS Code family editor holds secrets, a terminal or an extension's state.

    An extension keeps one JSON object under its id, and may put anything in it.
    """
    if key.startswith(PRIVATE_EDITOR_KEYS):
        return True
    match = _EXTENSION_ID.fullmatch(key)
    if match is None or not value.startswith(b"{"):
        return False
    return match[1] not in _EDITORS_OWN and match[1].lower() not in _CHAT_WORDS
