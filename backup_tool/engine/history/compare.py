"""What happened to a chat between two moments. No I/O beyond loading two outlines."""

from dataclasses import dataclass
from typing import Literal

from backup_tool.apps.registry import APPS
from backup_tool.engine.views.inventory import Inventory
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import Chat
from backup_tool.model.outline import Mode, Outline

Kind = Literal["vanished", "shrunk", "damaged", "unlisted", "rewound", "moved", "renamed", "grown", "new"]
LOSSES: tuple[Kind, ...] = ("vanished", "shrunk", "damaged", "unlisted")


@dataclass(frozen=True)
class Verdict:
    """What happened to a chat. `detail` is for the user, and `expired` blames the app's age limit."""

    kind: Kind
    detail: str = ""
    expired: bool = False

    @property
    def is_loss(self) -> bool:
        return self.kind in LOSSES


def fate_of(before: Chat, later: Inventory) -> Verdict | None:
    """Return what became of a chat, or None if nothing did or that cannot be known."""
    if not later.can_judge(before):
        return None
    after = later.chats.get(before.key)
    if after and (before.remnant or not after.remnant):
        return compare(before, after)
    if later.has_corrupt_store(before):
        return Verdict("damaged", "its database is corrupt")
    if after:
        return Verdict("vanished", "only a transcript is left, which the app cannot open")
    return vanished(expired=later.is_past_age_limit(before))


def vanished(*, expired: bool) -> Verdict:
    return Verdict("vanished", "removed by the app's age limit" if expired else "", expired)


def compare(before: Chat, after: Chat) -> Verdict | None:
    """Return the gravest difference between two versions of a chat, or None if there is none."""
    if before.remnant != after.remnant:
        return Verdict("vanished") if after.remnant else Verdict("new", "it is more than a transcript now")
    content = _content_change(before, after)
    if content and content.is_loss:
        return content
    if after.store_corrupt and not before.store_corrupt:
        return Verdict("damaged", "its database is corrupt")
    if before.listed and after.listed is False:
        return Verdict("unlisted", "its content is intact, but the app's list does not show it")
    if content and content.kind == "rewound":
        return content
    if before.archived != after.archived:
        return Verdict("moved", "archived" if after.archived else "no longer archived")
    if before.place != after.place:
        has_left_project = before.project not in (None, after.project)
        return Verdict("moved", f"from {before.project}" if has_left_project else "")
    if before.title != after.title:
        return Verdict("renamed", f"was: {before.title}")
    return content


def has_more(chat: Chat, than: Chat) -> bool:
    """Say whether `chat` has a message that the other version lacks, or has with less text."""
    outlines = _outlines(than, chat)
    return not outlines[0].holds(outlines[1]) if outlines else chat.messages > than.messages


def holds_all_of(chat: Chat, other: Chat) -> bool:
    return not has_more(other, than=chat)


def restore_mode(saved: Chat, live: Chat | None) -> Mode:
    """Return how a saved version may be written over the one on disk, if there is one."""
    if live is None or (live.remnant and not saved.remnant):
        return Mode.REPLACE
    if saved.remnant and not live.remnant:
        return Mode.FILL
    outlines = _outlines(saved, live)
    if outlines is None:
        return Mode.FILL if saved.outline.digest_of_ids == live.outline.digest_of_ids else Mode.DIVERGED
    as_saved, new = outlines
    old = as_saved.aligned_with(new)
    is_rewound = _is_rewound(saved, live, old, new)
    if is_rewound and _has_lost_text(old, new, is_rewound=True):
        return Mode.FILL  # the messages that stayed get their text back, and the dropped ones stay away
    return Mode.between(as_saved, new, is_rewound=is_rewound)


def _content_change(before: Chat, after: Chat) -> Verdict | None:
    outlines = _outlines(before, after)
    if outlines is None:  # the same, or a damaged repository leaves only the counts to go by
        growth = after.messages - before.messages
        return Verdict("grown" if growth > 0 else "shrunk", _counts(before, after)) if growth else None
    old, new = outlines[0].aligned_with(outlines[1]), outlines[1]
    gone = old.messages - new.messages
    is_rewound = bool(gone) and _is_rewound(before, after, old, new)
    if (new.missing - old.missing) & (old.messages | old.parts):
        return Verdict("damaged", after.damage or "")
    if gone and not is_rewound:
        if after.damage and after.damage != before.damage:
            return Verdict("damaged", after.damage)
        return Verdict("shrunk", f"{len(gone)} of its {len(old.messages)} messages are gone")
    if _has_lost_text(old, new, is_rewound=is_rewound):
        cut = len(old.cut_in(new))
        return Verdict("shrunk", f"the text of {cut} of its {len(old.messages)} messages is blanked or cut")
    if is_rewound:
        return Verdict("rewound", f"{len(gone)} of its messages were replaced by an edit or a retry")
    return Verdict("grown", _counts(before, after)) if new.messages - old.messages else None


def _has_lost_text(old: Outline, new: Outline, *, is_rewound: bool) -> bool:
    """Say whether a message has become shorter, other than the one prompt that was edited in a rewind."""
    sizes_left = [new.sizes[message] for message in old.cut_in(new)]
    is_an_edit = is_rewound and len(sizes_left) == 1 and sizes_left[0] > 0
    return bool(sizes_left) and not is_an_edit


def _is_rewound(before: Chat, after: Chat, old: Outline, new: Outline) -> bool:
    """Say whether the app recorded a rewind, or keeps the dropped messages of a chat that was used since."""
    is_all_retired = old.messages - new.messages <= new.retired
    # A chat that was used after it lost its list has none of its old messages. So has one whose first
    # prompt was edited, which is believed without the app's word only if that was its only prompt.
    is_in_doubt = old.messages.isdisjoint(new.messages) and not APPS[after.tool].reader.records_rewinds
    if is_in_doubt and (before.prompts > 1 or not is_all_retired):
        return False
    if after.was_rewound_since(before):
        return bool(new.messages) and old.parts <= new.parts  # unless one of its files is gone too
    was_used = bool(new.messages - old.messages) or (after.updated or 0) > (before.updated or 0)
    return was_used and bool(new.messages) and is_all_retired


def _outlines(first: Chat, second: Chat) -> tuple[Outline, Outline] | None:
    """Load both outlines, unless they are the same or cannot be read."""
    if _have_same_content(first, second):
        return None
    try:
        one, other = first.outline.load_with_sizes(), second.outline.load_with_sizes()
    except RepositoryDamaged:
        return None
    if readers := [chat.outline.masked_sizes for chat in (first, second) if chat.outline.masked_sizes]:
        one = one.aligned_with(other).aligned_by_size(
            other, lambda: set().union(*(read() for read in readers))
        )
    return one, other


def _have_same_content(first: Chat, second: Chat) -> bool:
    if first.outline.has_sizes and second.outline.has_sizes:
        return first.outline.digest == second.outline.digest
    # Without sizes, the same ids prove nothing, but the same files do.
    is_same_source = bool(first.fingerprint) and first.fingerprint == second.fingerprint
    return is_same_source and first.outline.digest_of_ids == second.outline.digest_of_ids


def _counts(before: Chat, after: Chat) -> str:
    return f"from {before.messages} to {after.messages} messages"
