"""Masks the secrets in a passage that is about to be shown."""

from itertools import islice

from backup_tool.library.entry import Entry
from backup_tool.library.library import Library
from backup_tool.library.search.index import Source
from backup_tool.library.transcript import redacted
from backup_tool.system.secret_scanner import TEXT_MASK, find_secrets, redact


def redacted_passage(library: Library, entry: Entry, number: int, source: Source, text: str) -> str:
    if source == "title":
        return redacted(entry).chat.title
    text = redact(text)[0]
    if source == "tool":
        # The index has a tool call's values without their names, and only a name may mark a secret.
        for message in islice(library.messages(entry), number - 1, number):
            calls = "\n".join(f"{call.input}\n{call.output}" for call in message.tools)
            for match in find_secrets(calls.encode("utf-8", "replace")):
                text = text.replace(match.value.decode("utf-8", "replace"), TEXT_MASK)
    return text
