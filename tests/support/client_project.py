"""Writes a chat of a second project into any of the contract's homes, and looks for its words."""

import copy
from contextlib import ExitStack, closing
from functools import partial
from unittest import mock

import apsw

from backup_tool.engine.privacy.exclusions import Erasure, Exclusions
from backup_tool.model.chat import ChatKey
from backup_tool.repo.lock import Access
from tests.support import antigravity, cline, cline_forks, kiro, opencode, windsurf
from tests.support.archives import decoded
from tests.support.canaries import written_bytes
from tests.support.chat_logs import LogHome
from tests.support.copilot import CopilotHome
from tests.support.cursor import CursorHome
from tests.support.gemini import GeminiHome
from tests.support.world import write

CLIENT = "/work/client"
PROJECT, URI = f"{CLIENT}/app", f"file://{CLIENT}/app"
_KEYWORDS = {"ClaudeHome": "project", "CodexHome": "cwd", "ZedHome": "folders"}


def second_home(app, home):
    """Return an object like `app` whose chats are in `PROJECT`, as far as the app records projects."""
    other = copy.copy(app)
    if type(app).__name__ in _KEYWORDS:
        other.chat = partial(app.chat, **{_KEYWORDS[type(app).__name__]: PROJECT})
    elif app.tool == "cursor":
        other.chat = partial(app.cursor.chat, project=PROJECT)
        other.listed = lambda: set(app.cursor.sidebar(PROJECT))
    elif app.tool == "cursor-cli":
        other.chat = partial(_cli_chat, home)
    elif isinstance(app, LogHome):
        other.project = PROJECT
    elif isinstance(app, GeminiHome):
        other = GeminiHome(home, app.suffix, "app", PROJECT)
    elif isinstance(app, CopilotHome) and app.storage.name != "globalStorage":
        other.storage = app.storage.with_name("b2")
        other.folder, other.database = other.storage / "chatSessions", other.storage / "state.vscdb"
        write(other.storage / "workspace.json", {"folder": URI})
    elif isinstance(app, kiro.OldHome):
        layout = next(name for name, folder in kiro.AGENT_FOLDERS.items() if folder in app.root.as_posix())
        other = kiro.OldHome(home, layout, PROJECT)
    elif isinstance(app, antigravity.AntigravityHome):
        other.enlist = partial(app.enlist, folder=URI)
    else:
        other.chat = partial(_chat_with_other_constants, app)
    return other


def _cli_chat(home, name, *texts):
    CursorHome(home).cli_chat(name, *texts, project=PROJECT, name=f"About {name}")
    return name


def _chat_with_other_constants(app, name, *texts):
    with ExitStack() as stack:
        for module in (cline, cline_forks, kiro):
            stack.enter_context(mock.patch.object(module, "PROJECT", PROJECT))
        stack.enter_context(mock.patch.object(opencode, "FOLDER", PROJECT))
        stack.enter_context(mock.patch.object(windsurf, "FOLDER_URI", URI))
        chat = app.chat(name, *texts)
    has_old_tables = isinstance(app, opencode.OpenCodeHome) and type(app) is not opencode.OpenCode2Home
    if has_old_tables and app.database.exists():
        with closing(apsw.Connection(str(app.database))) as database:
            database.execute("UPDATE session SET directory = ? WHERE id = ?", (PROJECT, chat))
    return chat


def record_erasure(world, chats=(), secrets=None):
    """Note that something was erased, and leave the snapshots as they are."""
    context = world.api()._context
    with context.repository(Access.WRITE, create=True) as repository:
        keys = [ChatKey(*key) for key in chats]
        Exclusions(repository).record(repository, Erasure.of(1, "host", keys, secrets or {}, []))


def places_with(world, *canaries):
    """Return what chatbak has written that holds any of the canaries, however it is packed."""
    return sorted(
        name
        for name, data in written_bytes(world).items()
        if any(canary.encode() in decoded(data) for canary in canaries)
    )
