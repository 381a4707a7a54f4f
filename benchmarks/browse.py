"""Times `chatbak browse`: python benchmarks/browse.py HOME REPOSITORY. It needs POSIX, for the terminal."""

import asyncio
import os
import pty
import subprocess
import sys
import time

from backup_tool import Chatbak
from backup_tool.tui.app import Browser
from backup_tool.tui.chat_screen import ChatScreen
from backup_tool.tui.pane import ReadingPane

SIGNS = {"first screen": b"Timeline", "lost chats": b"now  ", "health": b"Backups "}
PAGES = 200


def time_the_start(home: str, repo: str) -> None:
    terminal, inside = pty.openpty()
    command = [sys.executable, "-m", "backup_tool", "browse", "--home", home, "--repo", repo]
    started, seen = time.perf_counter(), b""
    with subprocess.Popen(command, stdin=inside, stdout=inside, stderr=inside) as child:
        for name, sign in SIGNS.items():
            while sign not in seen:
                seen += os.read(terminal, 1 << 16)
            print(f"{name}: {time.perf_counter() - started:.2f} s", end="; ")
        child.kill()
    print()


async def time_scrolling(home: str, repo: str) -> None:
    longest = Chatbak(repo, home).chats(sort="messages")[0]
    app = Browser(lambda progress: Chatbak(repo, home, progress=progress))
    async with app.run_test(size=(150, 40)) as pilot:
        await pilot.pause()
        await app.workers.wait_for_complete()
        started = time.perf_counter()
        await app.push_screen(ChatScreen(app.controller, longest))
        pane, times = app.screen.query_one(ReadingPane), []
        while not pane.border_subtitle:
            await asyncio.sleep(0.01)
        print(f"{longest.chat.messages:,} messages opened in {time.perf_counter() - started:.2f} s")
        for _ in range(PAGES):
            started = time.perf_counter()
            pane.action_page(1)
            pane.render_lines(pane.size.region)
            times.append(1000 * (time.perf_counter() - started))
        print(f"a page down: median {sorted(times)[PAGES // 2]:.0f} ms, worst {max(times):.0f} ms")


if __name__ == "__main__":
    for _ in range(5):
        time_the_start(*sys.argv[1:])
    asyncio.run(time_scrolling(*sys.argv[1:]))
