"""The link between the screens and the API."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from textual.app import App

from backup_tool.errors import ChatbakError
from backup_tool.tui import jobs
from backup_tool.tui.background import BackgroundCalls, Connect
from backup_tool.tui.dialog import Job, JobDialog, TextPrompt
from backup_tool.tui.text import failure
from backup_tool.wording import count, title

if TYPE_CHECKING:
    from backup_tool import Chatbak, Entry

_Result = TypeVar("_Result")


class Controller:
    """Fetches data for the screens, and starts the jobs that they ask for."""

    def __init__(self, app: App[None], connect: Connect, after_job: Callable[[], object]) -> None:
        self._app, self._after_job = app, after_job
        self.background = BackgroundCalls(connect)

    async def fetch(self, doing: str, work: Callable[["Chatbak"], _Result], lane: str) -> _Result | None:
        """Return the result of an API call. If it fails, tell the user and return None."""
        try:
            return await self.background.run(doing, work, lane)
        except ChatbakError as error:
            self._app.notify(failure(error).plain, severity="error", timeout=15, markup=False)
            return None

    def start(self, heading: str, job: Job) -> None:
        def closed(_: None) -> None:
            self._after_job()

        self._app.clear_notifications()  # on a small screen they cover the plan and its buttons
        self._app.push_screen(JobDialog(heading, self.background.connect, job), closed)

    def restore(self, entries: Sequence["Entry"], snapshot: str | None = None) -> None:
        sources = {snapshot or _foreign_snapshot(entry) for entry in entries}
        if len(sources) > 1:
            self._app.notify("Restore another computer's chats separately.", severity="warning")
        elif entries:
            self.start("Restore", partial(jobs.restore, _keys(entries), sources.pop()))

    def tag(self, entries: Sequence["Entry"]) -> None:
        present = " ".join(sorted({tag for entry in entries for tag in entry.tags})) or "none"
        advice = f"Tags to add, with spaces between. Write -tag to remove one.\nNow: {present}"
        self._ask("Tag", entries, advice, "", lambda text: partial(jobs.tag, _keys(entries), text.split()))

    def nickname(self, entry: "Entry") -> None:
        advice, key = "One word that commands take in place of the id. Empty removes it.", str(entry.chat.key)
        self._ask(
            "Nickname", [entry], advice, entry.nickname or "", lambda name: partial(jobs.nickname, key, name)
        )

    def export(self, entries: Sequence["Entry"], snapshot: str | None = None) -> None:
        advice = "A folder for Markdown files. For one chat, a file will do too: .md, .html, .json or .txt."
        folder, export = "chatbak-export", partial(jobs.export, _keys(entries), snapshot)
        self._ask("Export", entries, advice, folder, lambda to: partial(export, to or folder))

    def _ask(
        self, verb: str, entries: Sequence["Entry"], advice: str, value: str, job_for: Callable[[str], Job]
    ) -> None:
        def answered(text: str | None) -> None:
            if text is not None:
                self.start(verb, job_for(text))

        if entries:
            subject = title(entries[0].chat) if len(entries) == 1 else count(len(entries), "chat")
            self._app.push_screen(TextPrompt(f"{verb}: {subject}", advice, value), answered)


def _foreign_snapshot(entry: "Entry") -> str | None:
    """Return the snapshot that a restore must name, because only another computer had this chat."""
    return entry.snapshot.id if entry.snapshot and entry.standing == "elsewhere" else None


def _keys(entries: Sequence["Entry"]) -> list[str]:
    return [str(entry.chat.key) for entry in entries]
