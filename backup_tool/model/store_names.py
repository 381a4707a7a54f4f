"""What the name of an unknown file, or the names in an unknown folder, say about it."""

import re
from collections.abc import Collection
from typing import Literal

Reason = Literal[
    "credentials", "no-chats", "another-app", "browser-profile", "git-work-tree", "too-large", "other"
]
"""Why something in an app's folder is not collected."""

DAMAGED_SUFFIX = ".damaged-"
"""In the name under which a broken file is kept beside the one that replaced it."""

_SIGN_IN_FILE = re.compile(
    r"(?:\.?credentials|auth|mcp-auth|oauth_creds|secrets|logins)\.json"
    r"|\.env(?:\.(?!example|sample|template).+)?|\.(?:netrc|npmrc|pypirc|pgpass|git-credentials)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)"
    r"|(?:Cookies|Login Data|Login Data For Account|Web Data|cookies\.sqlite|key4\.db)(?:-journal|-wal)?",
    re.IGNORECASE,
)
_CREDENTIAL_WORDS = {
    *("apikey", "apikeys", "auth", "cookie", "cookies", "credential", "credentials", "creds", "env"),
    *("key", "keychain", "keyring", "keys", "login", "logins", "oauth", "password", "passwords", "pem"),
    *("secret", "secrets", "token", "tokens"),
}
_MOST_WORDS_IN_A_FIXED_NAME = 3
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DATABASE = re.compile(r".+\.(?:db|db3|sqlite|sqlite3|vscdb)", re.IGNORECASE | re.DOTALL)
_JSON_LINES = re.compile(r".+\.(?:jsonl|ndjson)(?:\.\w+)?", re.IGNORECASE | re.DOTALL)
_NO_CHATS = re.compile(
    r"\.?(?:[\w -]*cache|caches|logs?|crashes|crashpad)|\.git|site-packages", re.IGNORECASE
)
_HOUSEKEEPING = re.compile(
    r"\._.*|\.DS_Store|Thumbs\.db|desktop\.ini|Icon\r|\.gitignore"
    r"|.*\.(?:lock|lease|pid|log|swp|tmp|tmp[.-].*|png|jpe?g|gif|webp|svg|pdf|mp4|webm)",
    re.IGNORECASE | re.DOTALL,
)
_BROWSER_PROFILES = (
    {"Local State"},
    {"Preferences", "Cookies"},
    {"Preferences", "Network"},
    {"Preferences", "Login Data"},
    {"Local Storage", "Session Storage"},
    {"prefs.js"},
    {"cookies.sqlite"},
)
_OF_ANY_BROWSER = frozenset().union(*_BROWSER_PROFILES)
_PROGRAMS = ("package.json", "pyvenv.cfg")


def is_database_name(name: str) -> bool:
    return bool(_DATABASE.fullmatch(name)) and not is_housekeeping(name)


def database_beside(path: str) -> str | None:
    """Return the database that a file's name makes it a sidecar of. A `dream-journal` has none."""
    main, _, suffix = path.rpartition("-")
    is_sidecar = suffix in ("wal", "shm") or (suffix == "journal" and is_database_name(main))
    return main if main and is_sidecar else None


def is_json_lines_name(name: str) -> bool:
    return bool(_JSON_LINES.fullmatch(name)) and not is_housekeeping(name)


def is_housekeeping(name: str) -> bool:
    """Say whether this is the name of a lock, a log, a picture or the like, which holds no messages."""
    return bool(_HOUSEKEEPING.fullmatch(name))


def is_sign_in_file(name: str) -> bool:
    """Say whether a file is left out even of a folder in which every other is known to belong to a chat."""
    return bool(_SIGN_IN_FILE.fullmatch(name))


def mentions_credentials(name: str) -> bool:
    """Say whether a whole word of a name means a credential, as in `mcpAuth.db` but not `author.db`."""
    return not _CREDENTIAL_WORDS.isdisjoint(_words(name))


def is_credential_file(name: str) -> bool:
    """Say whether a file among chats is named for a credential, as `oauth_creds.json` is.

    This is stricter than `mentions_credentials`, since a chat can be named for its subject.
    """
    if " " in name:
        return False
    stem, *suffixes = name.lower().lstrip(".").split(".")
    words = _words(name.lstrip(".")[: len(stem)])
    is_fixed_name = 0 < len(words) <= _MOST_WORDS_IN_A_FIXED_NAME
    return (is_fixed_name and words[-1] in _CREDENTIAL_WORDS) or suffixes[-1:] in (["key"], ["pem"], ["env"])


def judge_folder_name(name: str) -> Reason | None:
    """Return why nothing unknown is taken from a folder with this name, or None if it may be."""
    if mentions_credentials(name):
        return "credentials"
    return "no-chats" if _NO_CHATS.fullmatch(name) else None


def is_browser_profile(names: Collection[str]) -> bool:
    found = _OF_ANY_BROWSER.intersection(names)
    return bool(found) and any(marks <= found for marks in _BROWSER_PROFILES)


def is_installed_program(names: Collection[str]) -> bool:
    return any(name in names for name in _PROGRAMS)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name.replace("OAuth", "Oauth"))]
