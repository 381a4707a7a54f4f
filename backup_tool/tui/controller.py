"""The link between the screens and the API, and the keys that act on chats."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from textual.app import App
from textual.binding import Binding
from textual.content import Content

from backup_tool.errors import ChatbakError
from backup_tool.system.plaintext import count
from backup_tool.tui import jobs
from backup_tool.tui.background import BackgroundCalls, Connect
from backup_tool.tui.dialog import Job, JobDialog, TextPrompt
from backup_tool.tui.text import failure
from backup_tool.wording import title

if TYPE_CHECKING:
    from backup_tool import Chatbak, Entry
    from backup_tool.library.handover.continuation import Continuation

_Result = TypeVar("_Result")
CHAT_KEYS = (
    Binding("r", "act('restore')", "Restore"),
    Binding("t", "act('tag')", "Tag"),
    Binding("n", "act('nickname')", "Name"),
    Binding("e", "act('export')", "Export"),
    Binding("o", "act('continue')", "Go on", show=False),
)
_TAG_ADVICE = "Tags to add, with spaces between. Write -tag to remove one."
_NICKNAME_ADVICE = "One word that commands take in place of the id. Empty removes it."
_CONTINUE_ADVICE = "The tool to go on in. Any but its own gets a new chat, or a file to attach."
_EXPORT_ADVICE = "A folder for Markdown files. For one chat, a file will do too: .md, .html, .json or .txt."


class Controller:
    """Fetches data for the screens, and starts the jobs that they ask for."""

    def __init__(self, app: App[None], connect: Connect, after_job: Callable[[], object]) -> None:
        self._app, self._after_job = app, after_job
        self.background = BackgroundCalls(connect)
        self.to_start: Continuation | None = None
        """The chat whose app is to get the terminal when the browser has closed."""

    async def fetch(self, doing: str, work: Callable[["Chatbak"], _Result], queue: str) -> _Result | None:
        """Return the result of an API call. If it fails, tell the user and return None."""
        try:
            return await self.background.run(doing, work, queue)
        except ChatbakError as error:
            self._app.notify(failure(error).plain, severity="error", timeout=15, markup=False)
            return None

    def start(self, heading: str, job: Job) -> None:
        """Run a job in a dialog, and reload the screens when that closes."""

        def closed(_: None) -> None:
            if self.to_start:
                self._app.exit()
            else:
                self._after_job()

        self._app.clear_notifications()  # on a small screen they cover the plan and its buttons
        self._app.push_screen(JobDialog(heading, self.background.connect, job), closed)

    def act(self, action: str, entries: Sequence["Entry"], snapshot: str | None = None) -> None:
        """Do what one of `CHAT_KEYS` asks to these chats, taking them from `snapshot` if one is given."""
        if not entries:
            return
        keys = [str(entry.chat.key) for entry in entries]
        subject = title(entries[0].chat) if len(entries) == 1 else count(len(entries), "chat")

        def ask(advice: str, value: str, job: Callable[..., Content]) -> None:
            def answered(text: str | None) -> None:
                if text is not None:
                    self.start(action.capitalize(), partial(job, text))

            self._app.push_screen(TextPrompt(f"{action.capitalize()}: {subject}", advice, value), answered)

        match action:
            case "restore":
                sources = {_snapshot_to_restore(entry, snapshot) for entry in entries}
                if len(sources) > 1:
                    self._app.notify("Restore another computer's chats separately.", severity="warning")
                else:
                    self.start("Restore", partial(jobs.restore, keys, sources.pop()))
            case "tag":
                present = " ".join(sorted({tag for entry in entries for tag in entry.tags})) or "none"
                ask(f"{_TAG_ADVICE}\nNow: {present}", "", partial(jobs.tag, keys))
            case "nickname":
                ask(_NICKNAME_ADVICE, entries[0].nickname or "", partial(jobs.nickname, keys[0]))
            case "export":
                ask(_EXPORT_ADVICE, jobs.EXPORT_FOLDER, partial(jobs.export, keys, snapshot))
            case "continue" if len(entries) > 1:
                self._app.notify("Select only one chat to go on with.", severity="warning")
            case "continue":
                job = partial(jobs.continue_chat, keys[0], self._leave_for)
                ask(_CONTINUE_ADVICE, entries[0].chat.tool, job)

    def _leave_for(self, continuation: "Continuation") -> None:
        self.to_start = continuation


def _snapshot_to_restore(entry: "Entry", chosen: str | None) -> str | None:
    """Return the snapshot that a restore must name: the chosen one, or that of another computer."""
    if chosen and chosen != "now":
        return chosen
    return entry.snapshot.id if entry.snapshot and entry.standing == "elsewhere" else None
