"""Drives Zed on a virtual screen. It draws its own widgets, so the screen is read by OCR."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from difflib import get_close_matches
from functools import cache
from pathlib import Path

import apsw
import zstandard

from tests.clients import conda
from tests.clients.client import PORT, Client, wait_until
from tests.support.world import write

WIDTH, HEIGHT = 640, 520
MODELS = [{"name": "mock-model", "max_tokens": 200_000}]
SETTINGS = {
    "telemetry": {"diagnostics": False, "metrics": False},
    "auto_update": False,
    "auto_install_extensions": {"html": False},
    "cursor_blink": False,
    "session": {"trust_all_worktrees": True},
    "project_panel": {"starts_open": False},
    "theme": "One Light",
    "ui_font_size": 22,
    "agent_buffer_font_size": 20,
    "language_models": {
        "openai_compatible": {"mock": {"api_url": f"http://127.0.0.1:{PORT}/v1", "available_models": MODELS}}
    },
    "agent": {
        "default_model": {"provider": "mock", "model": "mock-model"},
        "default_width": WIDTH - 40,
        "message_editor_min_lines": 1,
        "tool_permissions": {"default": "allow"},
    },
}
KEYS = {"F2": "agent::NewThread", "F3": "agent::OpenHistory", "F4": "agent::RemoveSelectedThread"}


class Zed(Client):
    def __init__(self, *args):
        super().__init__(*args)
        self.threads = self.home / ".local/share/zed/threads/threads.db"
        self.scratch = Path(self.where["env"]["TMPDIR"])
        (self.scratch / "home").symlink_to(self.home)  # Zed has a socket in there, whose path must be short
        self.where["env"] |= {
            "HOME": str(self.scratch / "home"),
            "DISPLAY": ":72",
            "ZED_ALLOW_EMULATED_GPU": "1",
            "ZED_ALLOW_ROOT": "true",
            "LP_NUM_THREADS": "1",
            "XDG_CACHE_HOME": str(self.home.with_name("cache")),  # compiled shaders outlast a wiped home
        }
        write(self.home / ".config/zed/settings.json", SETTINGS)
        bindings = {key.lower(): action for key, action in KEYS.items()}
        write(self.home / ".config/zed/keymap.json", json.dumps([{"bindings": bindings}]))

    @contextmanager
    def started(self):
        # With Composite, Zed takes a 32-bit visual, in which Debian 12's Mesa draws only black.
        screen = ["-screen", "0", f"{WIDTH}x{HEIGHT}x24", "-fbdir", self.scratch, "-extension", "Composite"]
        screen.append("-noreset")  # or it would turn Zed away just after the probe below has left
        self._start("Xvfb", ":72", "-nolock", "-nocursor", "-nolisten", "tcp", "-nolisten", "unix", *screen)
        wait_until(lambda: self._xdotool("getdisplaygeometry"))
        self._start("openbox")
        editor = self._open_window()
        try:
            self._show_history()
            yield self
        finally:
            self.home.with_name("last.pgm").write_bytes(self._picture())
        self._xdotool("key", "ctrl+q")
        editor.wait(60)

    def hold(self, first, *later):
        self._press("F2")
        wait_until(lambda: self._reads("New Thread"))
        for prompt in (first, *later):
            self._send(prompt)
            wait_until(lambda: first in self._titles().values())
        return next(chat for chat, title in self._titles().items() if title == first)

    def carry_on(self, chat, prompt):
        self._point_at(chat)
        self._xdotool("click", "1")
        wait_until(lambda: self._reads("Mock reply"))
        self._send(prompt)
        return self.model.turns_before(prompt)

    def delete(self, chat):
        self._open_history(self._titles())
        self._type(self._titles()[chat])
        self._press("F4")
        wait_until(lambda: chat not in self._titles())

    def shows(self, chats):
        return list(self._open_history(chats))

    def _start(self, *command):
        return subprocess.Popen(command, stdout=sys.stderr, start_new_session=True, **self.where)

    def _open_window(self):
        for _ in range(4):  # now and then Zed stalls before it makes a window
            editor = self._start(conda.prefix_of("zed") / "lib/zed/zed-editor", self.where["cwd"])
            deadline = time.monotonic() + 90
            while time.monotonic() < deadline:
                assert editor.poll() is None, "Zed has ended"
                if self._xdotool("search", "--onlyvisible", "--class", "zed"):
                    return editor
                time.sleep(0.5)
            os.killpg(editor.pid, signal.SIGKILL)
        raise AssertionError("Zed made no window")

    def _xdotool(self, *args):
        return subprocess.run(["xdotool", *args], capture_output=True, check=False, **self.where).stdout

    def _press(self, key):
        self._xdotool("key", key)
        self._settle()

    def _type(self, text):
        self._xdotool("type", text)
        self._settle()

    def _send(self, prompt):
        def is_typed():
            """Keys are dropped until the thread has loaded."""
            self._xdotool("key", "ctrl+a")
            self._type(prompt)
            in_editor = [line for line, top in self._lines().items() if top > HEIGHT * 0.6]
            return get_close_matches(prompt, in_editor, cutoff=0.75)

        wait_until(is_typed)
        self._xdotool("key", "Return")
        wait_until(lambda: self._is_saved(f": {prompt}"))
        self._settle()

    def _is_saved(self, text):
        unpack = zstandard.ZstdDecompressor().decompressobj
        return any(text.encode() in unpack().decompress(data) for (data,) in self._select("data"))

    def _titles(self):
        return dict(self._select("id, summary"))

    def _select(self, columns):
        """Read a copy of the database, as a lock on it could make Zed's save fail."""
        while True:
            with suppress(apsw.CorruptError), closing(apsw.Connection(":memory:")) as copy:
                copy.deserialize("main", self.threads.read_bytes())
                return copy.execute(f"SELECT {columns} FROM threads").fetchall()

    def _show_history(self):
        """Return the lines of the history. F3 also closes it, so a slow Zed must not get that key twice."""
        lines, next_press = {}, 0

        def is_shown():
            nonlocal lines, next_press
            lines = self._lines()
            if any("History" in line for line in lines):
                return True
            if time.monotonic() > next_press:
                self._press("F3")
                next_press = time.monotonic() + 10
            return False

        wait_until(is_shown)
        return lines

    def _open_history(self, chats):
        """Return how far down the screen the history shows each of `{id: title}`. It is empty at first."""
        ids, deadline = {title: chat for chat, title in chats.items()}, time.monotonic() + 120
        while True:
            found = {}
            for line, top in self._show_history().items():
                for title in get_close_matches(line, ids, n=1, cutoff=0.85):  # OCR misreads a letter or two
                    found[ids[title]] = top
            if len(found) == len(chats) or time.monotonic() > deadline:
                return found
            time.sleep(0.5)

    def _point_at(self, chat):
        top = self._open_history(self._titles())[chat]
        self._xdotool("mousemove", str(WIDTH // 3), str(top + 5))
        self._settle()

    def _picture(self):
        """Return the screen's green channel as a PGM file. Xvfb keeps the screen in an XWD file."""
        pixels = (self.scratch / "Xvfb_screen0").read_bytes()[-WIDTH * HEIGHT * 4 :]
        return f"P5 {WIDTH} {HEIGHT} 255\n".encode() + pixels[1::4]

    def _settle(self):
        pictures = []

        def is_still():
            time.sleep(0.7)
            pictures.append(self._picture())
            return pictures[-3:] == [pictures[-1]] * 3

        wait_until(is_still)

    def _reads(self, text):
        return any(text in line for line in self._lines())

    def _lines(self):
        return lines_in(self._picture())


@cache
def lines_in(picture):
    """Return the lines of text in a picture, each with its distance from the top."""
    command, env = ["tesseract", "-", "-", "--psm", "11", "tsv"], os.environ | {"OMP_THREAD_LIMIT": "1"}
    rows = subprocess.run(command, input=picture, env=env, capture_output=True, check=True).stdout.decode()
    lines = defaultdict(list)
    for word in csv.DictReader(rows.splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE):
        if word["text"].strip():
            lines[word["block_num"], word["line_num"]].append(word)
    return {" ".join(word["text"] for word in words): int(words[0]["top"]) for words in lines.values()}
