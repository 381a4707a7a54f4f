"""Drives `chatbak browse` with Textual's pilot, and reads what is on its screen."""

import asyncio
import time

from backup_tool.tui.dialog import JobDialog

PATIENCE = 20


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(pilot, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, screen_text(pilot.app)
        await asyncio.sleep(0.02)
    await pilot.pause()


async def see(pilot, text):
    await until(pilot, lambda: text in screen_text(pilot.app))


async def answer(pilot, question, key):
    await see(pilot, question)
    await until(pilot, lambda: isinstance(pilot.app.screen, JobDialog) and key in pilot.app.screen.choices)
    await pilot.press(key)


async def settle(pilot):
    """Wait until no work is left, and the line for progress is clear."""
    await pilot.pause()
    await until(pilot, lambda: all(worker.is_finished for worker in pilot.app.workers))
    await until(pilot, lambda: not any(str(line.content) for line in pilot.app.screen.query("ProgressLine")))


async def click(pilot, text, *, times=1, beside=0):
    """On the first place that shows this text."""
    await see(pilot, text)
    y, row = next((y, row) for y, row in enumerate(screen_text(pilot.app).splitlines()) if text in row)
    await pilot.click(offset=(row.index(text) + beside, y), times=times)
