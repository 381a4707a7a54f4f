"""Finds the chat that a user has named by its id or its title."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from backup_tool.apps.registry import APPS
from backup_tool.errors import Ambiguous, NotFound
from backup_tool.model.chat import Chat, ChatKey

_MOST_LISTED, _MOST_OFFERED = 10, 3
_LIKE_AN_ID = re.compile(r"(?:[a-z]+[_-])?[0-9a-f][0-9a-f-]{7,}|ses_\w+")
_WORD = re.compile(r"\w+")


def find_chat(
    name: str,
    chats: Iterable[Chat],
    where: str = "on disk or in any snapshot",
    command: str = "chats",
    *,
    by_title: bool = True,
    on_disk: Callable[[], Iterable[Chat]] = tuple,
) -> ChatKey:
    """Return the chat with this id or prefix of one, or else with this title or part of one.

    If there is none, the error says `where` it was looked for, and which `command` lists the chats.
    If `chats` are only the saved or the lost ones, `on_disk` gives the others that the user may have meant.
    """
    chats = list({chat.key: chat for chat in chats}.values())
    if found := with_id(name, chats):
        found += _namesakes(name, found, chats)
    elif by_title:
        found = _with_title(name, chats, on_disk)
    if len({chat.id for chat in found}) == 1:  # a chat, and another app's lossy copy of it
        found = [chat for chat in found if not chat.remnant] or found
    if len(found) == 1:
        return found[0].key
    if found:
        newest = sorted(found, key=lambda chat: -(chat.updated or 0))[:_MOST_LISTED]
        which = "They are" if len(found) == len(newest) else "The newest are"
        raise Ambiguous(f"{len(found)} chats match {name}.", f"Give one's id. {which}:{_listed(newest)}")
    hint = f"`chatbak {command}` lists them."
    if nearest := _nearest(name, chats):
        hint += "" if by_title else " This command takes an id or a nickname, and no title."
        hint += f" The nearest titles are:{_listed(nearest)}"
    raise NotFound(f"There is no chat {name} {where}.", hint)


def with_id(name: str, chats: Iterable[Chat]) -> list[Chat]:
    """Return the chats with this id, or else with this prefix. Either may follow `TOOL:`."""
    wanted = name.strip().lower()
    matches = [chat for chat in chats if wanted and _starts_with(chat.key, wanted)]
    return [chat for chat in matches if wanted in (chat.id.lower(), str(chat.key).lower())] or matches


def tool_in(name: str) -> str:
    """Return the tool of a name like `TOOL:ID`, and for any other name nothing."""
    tool, colon, rest = name.strip().lower().partition(":")
    return tool if colon and tool in APPS and " " not in rest else ""


def _starts_with(key: ChatKey, prefix: str) -> bool:
    return key.id.lower().startswith(prefix.removeprefix(f"{key.tool}:")) or key.id.lower().startswith(prefix)


def _namesakes(name: str, by_id: Sequence[Chat], chats: Sequence[Chat]) -> list[Chat]:
    """Return the other chats with this word in their title: `404` or `add` starts some id by mere chance."""
    wanted, ids = _folded(name), {chat.id.lower() for chat in by_id}
    if wanted in ids or _LIKE_AN_ID.fullmatch(wanted) or tool_in(name):
        return []
    others = (chat for chat in chats if chat.id.lower() not in ids)
    return [chat for chat in others if wanted in _WORD.findall(_folded(chat.title))]


def _with_title(name: str, chats: Sequence[Chat], on_disk: Callable[[], Iterable[Chat]]) -> list[Chat]:
    if not (wanted := _folded(name)) or tool_in(name):
        return []
    matches = [chat for chat in chats if wanted in _folded(chat.title)]
    exact = [chat for chat in matches if wanted == _folded(chat.title)]
    # The id of a chat that is not here must not come to mean a chat whose title quotes it.
    if exact or not matches or _LIKE_AN_ID.fullmatch(wanted):
        return exact
    # Nor must its whole title come to mean a chat with a longer one.
    meant = {chat.key for chat in on_disk() if wanted == _folded(chat.title)}
    return [chat for chat in chats if chat.key in meant] if meant else matches


def _nearest(name: str, chats: Sequence[Chat]) -> list[Chat]:
    """Return the chats whose titles have most of the name's words, give or take a typo."""
    from difflib import get_close_matches

    if tool_in(name):
        return []
    titles = [(chat, set(_WORD.findall(_folded(chat.title)))) for chat in chats]
    known = {word for _, words in titles for word in words}
    wanted = [get_close_matches(word, known, 5, 0.75) for word in _WORD.findall(_folded(name))[:20]]
    scored = [(sum(not words.isdisjoint(close) for close in wanted), chat) for chat, words in titles]
    scored.sort(key=lambda pair: (-pair[0], -(pair[1].updated or 0)))
    return [chat for score, chat in scored[:_MOST_OFFERED] if score and 2 * score >= len(wanted)]


def _listed(chats: Iterable[Chat]) -> str:
    from backup_tool.system.secret_scanner import redact_title  # slow to import

    # Errors end up in logs and in assistants' contexts, so a title's secrets are masked.
    lines = (f"{chat.key} {redact_title(chat.title)}" for chat in chats)
    return "".join(f"\n  {' '.join(line.split())}" for line in lines)


def _folded(text: str) -> str:
    """Remove case, accents and extra spaces."""
    if not text.isascii():
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return " ".join(text.casefold().split())
