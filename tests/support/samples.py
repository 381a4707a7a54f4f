"""Puts chats of any app into a home: the captured samples, or made-up ones."""

import shutil

from tests.contract.test_every_app import MODULES
from tests.support.world import write

FOLDERS = {
    **{f"{name}/home": "" for name in ("claude-code", "cline-cli", "codex", "gemini", "opencode")},
    "antigravity/antigravity-cli": ".gemini/antigravity-cli",
    "cline/sdk/sessions": ".cline/data/sessions",
    "kiro/sessions": ".kiro/sessions",
    "zed/threads": ".local/share/zed/threads",
}
FILES = {
    "cursor/captured/global-v10.vscdb": ".config/Cursor/User/globalStorage/state.vscdb",
    "cursor/captured/transcript-2026-04.jsonl": ".cursor/projects/app/agent-transcripts/a/a.jsonl",
    "cursor/synthetic/test-store.db": ".cursor/chats/1/b/store.db",
    "copilot/export-two-requests.json": ".config/Code/User/workspaceStorage/1/chatSessions/c.json",
}


def copy_samples(shared, home, but=None):
    """Copy every app's sample, except that of the tool `but`."""
    for sample, place in FOLDERS.items():
        if not sample.startswith(f"{but}/"):
            shutil.copytree(shared / "samples" / sample, home / place, dirs_exist_ok=True)
    for sample, place in FILES.items():
        write(home / place, (shared / "samples" / sample).read_bytes())


def made_up_home(tool, home):
    """Return the first of the contract's homes for an app whose chats have prompts and replies."""
    layouts = MODULES[tool].HOMES | getattr(MODULES[tool], "SLOW_HOMES", {})
    return next(app for make in layouts.values() if getattr(app := make(home), "has_turns", True))
