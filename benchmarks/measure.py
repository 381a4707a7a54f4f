"""Running one backup program and measuring it."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MAKE_HOME = Path(__file__).with_name("make_home.py")
SETTLE_SECONDS = 4  # the programs read a file again if it changed in the last few seconds


@dataclass
class Figures:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    stored_mb: float
    output: str

    def __str__(self) -> str:
        times = f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} CPU s"
        return f"{times}, {self.peak_mb:.0f} MB peak, {self.stored_mb:.2f} MB stored"


class Program:
    """chatbak, restic or borg, with a repository and a home folder of its own."""

    def __init__(self, name: str, home: Path, work: Path, **env: str) -> None:
        self.name, self.home, self.folder, self.repo = name, home, work / name, work / name / "repo"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._command = [sys.executable, "-m", "backup_tool"] if name == "chatbak" else [name]
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LANG": "C.UTF-8"} | env
        self.env |= dict.fromkeys(("CHATBAK_REPO", "RESTIC_REPOSITORY", "BORG_REPO"), str(self.repo))
        self.env |= {"CHATBAK_HOME": str(home), "RESTIC_PASSWORD": "benchmark"}

    def run(self, *args: object, cwd: Path | None = None, codes: tuple[int, ...] = (0,)) -> Figures:
        command, size = [*self._command, *map(str, args)], size_mb(self.repo)
        start = time.perf_counter()
        with (
            subprocess.Popen(command, env=self.env, cwd=cwd or self.home, stdout=subprocess.PIPE) as child,
            ThreadPoolExecutor(1) as watcher,
        ):
            ended = threading.Event()
            together = watcher.submit(peak_with_children, child.pid, ended)
            try:
                output = child.stdout.read().decode()
                _, status, usage = os.wait4(child.pid, 0)
                seconds = time.perf_counter() - start
            finally:
                ended.set()
            child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in codes:
            sys.exit(f"{' '.join(command)} exited with {child.returncode}")
        peak = max(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), together.result()) / 1e6
        return Figures(seconds, usage.ru_utime + usage.ru_stime, peak, size_mb(self.repo) - size, output)


def peak_with_children(pid: int, ended: threading.Event) -> int:
    """The system reports only the largest single process, so look at their sum five times a second."""
    peak = 0
    while not ended.wait(0.2):
        with suppress(psutil.Error):
            parent = psutil.Process(pid)
            peak = max(peak, sum(process.memory_info().rss for process in (parent, *parent.children())))
    return peak


def make_home(*args: object) -> None:
    subprocess.run([sys.executable, MAKE_HOME, *map(str, args)], check=True, stdout=subprocess.DEVNULL)


def size_mb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def warm_page_cache(folder: Path) -> None:
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 22):
                pass
