"""Runs API calls in threads, so that the screen stays responsive, and shows their progress."""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from textual.content import Content
from textual.widgets import Static

from backup_tool.errors import Interrupted, explained
from backup_tool.progress import Advance, Progress
from backup_tool.tui.text import line

if TYPE_CHECKING:
    from backup_tool import Chatbak

Connect = Callable[[Progress], "Chatbak"]
_Result = TypeVar("_Result")
_SPINNER, _BAR = "|/-\\", 20


class Stopped(BaseException):
    """Stops a call. Like KeyboardInterrupt, it passes through the engine's error handlers."""


@dataclass(eq=False)
class RunningStage:
    """A step of work that is under way, and how many of its bytes are done."""

    title: str
    total: int | None = None
    done: int = 0


class BackgroundCalls(Progress):
    """Runs API calls in threads. They record their progress here, and the screen polls it."""

    def __init__(self, connect: Connect) -> None:
        self.connect = connect
        self.stages: list[RunningStage] = []
        self.notices: deque[str] = deque()
        self._is_waiting = self.is_stopped = False
        self._noticed: set[str] = set()
        self._queues: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._connecting = threading.Lock()
        self._chatbak: Chatbak | None = None

    async def run(self, title: str, work: Callable[["Chatbak"], _Result], queue: str = "") -> _Result:
        """Run `work` in a thread. Calls in one queue take turns, and can be cancelled before their turn."""
        future, turn = Future[_Result](), self._queues[queue]

        def attempt() -> None:
            with turn:
                if future.set_running_or_notify_cancel():
                    try:
                        with self.stage(title):
                            future.set_result(work(self._connected()))
                    except Stopped:
                        future.set_exception(Interrupted("Stopped.", "Nothing is lost."))
                    except Exception as error:
                        future.set_exception(explained(error))

        # A daemon, so that quitting does not wait for a long scan.
        threading.Thread(target=attempt, daemon=True).start()
        return await asyncio.wrap_future(future)

    def stop(self) -> None:
        """Ask all calls to stop when they next report progress."""
        self.is_stopped = True

    def finish(self, seconds: float) -> None:
        """Ask all calls to stop, and give them some seconds to tidy up."""
        self.stop()
        deadline = time.monotonic() + seconds
        while self.stages and time.monotonic() < deadline:
            time.sleep(0.02)

    @contextmanager
    def stage(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        def advance(amount: int) -> None:
            stage.done += amount
            self._stop_if_asked()

        self._stop_if_asked()
        self.stages.append(stage := RunningStage(title, total_bytes))
        try:
            yield advance
        finally:
            self.stages.remove(stage)

    def notice(self, text: str) -> None:
        if text not in self._noticed:
            self._noticed.add(text)
            self.notices.append(text)

    def waiting(self) -> None:
        self._is_waiting = True
        self._stop_if_asked()

    def end_wait(self) -> bool:
        """Say whether a call has waited for an app to close. If so, its notices may be given again."""
        has_waited, self._is_waiting = self._is_waiting, False
        if has_waited:
            self._noticed.clear()
        return has_waited

    def _stop_if_asked(self) -> None:
        if self.is_stopped:
            raise Stopped

    def _connected(self) -> "Chatbak":
        with self._connecting:
            self._chatbak = self._chatbak or self.connect(self)
            return self._chatbak


class ProgressLine(Static):
    """One line that tells what is going on, and how far it is."""

    def __init__(self, background: BackgroundCalls) -> None:
        super().__init__()
        self._background, self._ticks = background, 0

    def on_mount(self) -> None:
        self.set_interval(0.15, self._tick)

    def _tick(self) -> None:
        stages = list(self._background.stages)
        if stages:
            self._ticks += 1
            self.update(self._describe(max(reversed(stages), key=lambda s: bool(s.total))), layout=False)
        elif self._ticks:
            self._ticks = 0
            self.update("", layout=False)

    def _describe(self, stage: RunningStage) -> Content:
        text = f"{_SPINNER[self._ticks % len(_SPINNER)]} {stage.title}"
        if not stage.total:
            return line(text)
        share = min(stage.done / stage.total, 1)
        return line(f"{text} {('█' * int(_BAR * share)).ljust(_BAR, '░')} {share:.0%}")
