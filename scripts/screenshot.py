"""Makes the README's picture of `chatbak browse`, from made-up chats in a temporary home folder."""

import asyncio
import os
import re
import sys
import tempfile
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT))

from backup_tool import Chatbak, Progress  # noqa: E402
from backup_tool.system.machine import Machine  # noqa: E402
from backup_tool.tui.app import Browser  # noqa: E402
from backup_tool.tui.background import Connect  # noqa: E402
from tests.support.browser import settle  # noqa: E402
from tests.support.claude_code import ClaudeHome  # noqa: E402
from tests.support.cursor import CursorHome  # noqa: E402

SIZE = (100, 24)
FIRST_NIGHT = datetime(2026, 6, 1, 3).astimezone()
NIGHTS = [
    ["Why is the connection pool full?", "Add dark mode to the settings page", "Plan the billing migration"],
    ["Flaky checkout test on CI", "Retry webhooks with backoff", "Explain this query plan"],
    ["Resize images on upload", "Split the orders service"],
    ["Time zones in the weekly report", "Rate limit the login form", "Upgrade the router"],
    ["Cache the product search", "Write the release notes"],
    ["Find the memory leak in the worker"],
]
LOST_BEFORE_NIGHT = {3: [1], 5: [0, 2, 4, 6]}


def make_history(folder: Path) -> Connect:
    """Six nights of snapshots, with two losses."""
    home, today = folder / "home", FIRST_NIGHT
    home.mkdir()
    cursor, claude = CursorHome(home), ClaudeHome(home)
    machine = replace(Machine.detect(home), clock=lambda: today.timestamp())

    def connect(progress: Progress) -> Chatbak:
        return Chatbak(folder / "backups", machine=machine, progress=progress)

    number = 0
    for night, titles in enumerate(NIGHTS):
        today = FIRST_NIGHT + timedelta(days=night)
        claude.clock = int(today.timestamp()) - 10 * 3600
        cursor.clock = claude.clock * 1000
        for title in titles:
            texts = [title, "Let me look."] * (3 + number * 7 % 19)
            project = ("/code/shop", "/code/api", "/code/billing")[number % 3]
            if number % 2:
                claude.chat(f"chat-{number}", *texts, project=project, title=False)
            else:
                cursor.chat(f"chat-{number}", *texts, project=project, transcript=False, name=title)
            number += 1
        for lost in LOST_BEFORE_NIGHT.get(night, ()):
            (claude if lost % 2 else cursor).delete(f"chat-{lost}")
        connect(Progress()).snapshot(if_open="live")
    return connect


async def picture(connect: Connect) -> str:
    async with Browser(connect).run_test(size=SIZE) as pilot:
        await settle(pilot)
        await pilot.press("space", "down", "space")
        await settle(pilot)
        svg = pilot.app.export_screenshot(title="chatbak browse")
    return re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)  # it would fetch a font


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        kept = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
        os.environ.clear()
        homes = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "WIN_PD_OVERRIDE_LOCAL_APPDATA")
        os.environ.update(kept | dict.fromkeys(homes, folder))
        svg = asyncio.run(picture(make_history(Path(folder))))
    Path(sys.argv[1] if sys.argv[1:] else PROJECT / "docs/guides/browse.svg").write_text(
        svg, encoding="utf-8"
    )


if __name__ == "__main__":
    main()
