"""Plans the restore of an editor chat's files: transcripts, images, plans, tool output, the host store."""

import re
from collections import defaultdict
from collections.abc import Iterable

from backup_tool.apps.cursor.formats.transcripts import AgentTranscript, file_name, find_transcripts
from backup_tool.apps.cursor.layout import AGENT_STORES, HOST_SESSIONS
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode
from backup_tool.model.view import Tree, View
from backup_tool.toolkit import vscode

_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class Attachments:
    """The files in one snapshot, by the id of their chat or by the name that a chat mentions them by."""

    def __init__(self, saved: View, draft: Draft) -> None:
        self._draft = draft
        self._transcripts, self._live_transcripts = find_transcripts(saved), find_transcripts(draft.live)
        self._by_chat: defaultdict[str, list[tuple[Tree, str]]] = defaultdict(list)
        self._by_mention: defaultdict[str, list[tuple[Tree, str]]] = defaultdict(list)
        for tree in saved:
            for path in tree.files:
                self._add(tree, path)

    def _add(self, tree: Tree, path: str) -> None:
        names = path.split("/")
        if path.startswith((HOST_SESSIONS, AGENT_STORES)):
            for folder in names[2:-1]:
                self._by_chat[folder].append((tree, path))
        elif path.startswith(vscode.WORKSPACES) and len(names) > 4 and names[3] == "images":
            stem = names[-1].partition(".")[0].removeprefix("image-")
            uuid = _UUID.search(names[-1])
            for mention in {stem, uuid[0] if uuid else stem}:
                self._by_mention[mention].append((tree, path))
        elif names[0] == "plans":
            self._by_mention[names[1]].append((tree, path))
        elif names[0] == "projects" and len(names) > 3 and names[2] != "agent-transcripts":
            self._by_mention[names[3]].append((tree, path))

    def plan(self, want: Wanted, mentions: Iterable[str] = ()) -> None:
        chat, draft = want.saved, self._draft
        replace = _replaces(want, is_the_chat=chat.store.path.startswith(HOST_SESSIONS))
        for tree, path in self._by_chat.get(chat.id, ()):
            draft.bring_back(tree, path, chat.id, replace=replace)
        self.plan_mentioned(mentions, chat.id)
        name = file_name(chat.id) if file_name(chat.id) in self._transcripts else chat.id
        for transcript in self._transcripts.get(name, ()):
            self._plan_transcript(want, transcript, self._live_transcripts.get(name, []))

    def plan_mentioned(self, mentions: Iterable[str], owner: str) -> None:
        for mention in sorted(mentions):
            for tree, path in self._mentioned(mention):
                if path not in self._draft.counterpart(tree).files:
                    self._draft.bring_back(tree, path, owner)

    def plan_all_mentionable(self) -> None:
        """Plan every missing file that a chat could mention, for a restore of all chats that reads none."""
        for files in self._by_mention.values():
            for tree, path in files:
                if path not in self._draft.counterpart(tree).files:
                    self._draft.bring_back(tree, path, None)

    def _mentioned(self, mention: str) -> list[tuple[Tree, str]]:
        # In prose, a path runs on into the words after it.
        names = (mention, mention.split(" ")[0].rstrip("`'.,;:)]>"))
        return next((self._by_mention[name] for name in names if name in self._by_mention), [])

    def _plan_transcript(
        self, want: Wanted, transcript: AgentTranscript, on_disk: list[AgentTranscript]
    ) -> None:
        tree, path, draft = transcript.tree, transcript.path, self._draft
        replace = _replaces(want, is_the_chat=want.saved.store == tree.store(path))
        live = draft.counterpart(tree)
        if want.cut and not replace and draft.refill_lines(live, path, tree, path, want.saved.id):
            return
        if replace and want.mode is not Mode.OVERWRITE and path in live.files:
            draft.keep_unread_lines(live, path, tree, path, want.saved.id)
        has_moved = on_disk and all(other.path != path for other in on_disk)
        if replace or not has_moved:
            draft.bring_back(tree, path, want.saved.id, replace=replace)


def _replaces(want: Wanted, *, is_the_chat: bool) -> bool:
    """Say whether saved files replace those on disk. Beside a chat's rows, they may be newer than those."""
    return want.mode.replaces if is_the_chat else want.mode is Mode.OVERWRITE
