"""Stand-ins for the schedulers' commands and the desktop's notifier. They note how they were called."""

import json
import shlex
import sys

from tests.support.world import write

SCRIPT = """
import json, pathlib, sys
name, args, folder = sys.argv[1], sys.argv[2:], pathlib.Path(__file__).parent
with (folder / "calls").open("a") as calls:
    print(json.dumps([name, *args]), file=calls)
if (folder / f"{name}.fails").exists():
    sys.exit((folder / f"{name}.fails").read_text())
for once in folder.glob(f"{name}.*.once"):
    if once.name.split(".")[1] in args:
        once.unlink()
        sys.exit("not now")
job = folder / f"{name}.job"
if {"enable", "bootstrap", "/Create", "-"} & set(args):
    job.write_bytes(sys.stdin.buffer.read())
elif {"disable", "bootout", "/Delete"} & set(args):
    job.unlink(missing_ok=True)
elif {"is-enabled", "print", "/Query", "-l"} & set(args):
    sys.stdout.buffer.write(job.read_bytes() if job.exists() else sys.exit("no crontab for ada"))
"""
NAMES = ("systemctl", "crontab", "launchctl", "schtasks", "notify-send", "osascript", "powershell.exe")


class Programs:
    def __init__(self, folder):
        self.folder, script = folder, write(folder / "stand_in.py", SCRIPT)
        for name in NAMES:
            line = shlex.join([sys.executable, "-I", "-S", str(script), name])
            write(folder / name, f'#!/bin/sh\nexec {line} "$@"\n').chmod(0o755)
        self.crontab = folder / "crontab.job"

    def calls(self, *names):
        log = self.folder / "calls"
        calls = map(json.loads, log.read_text().splitlines() if log.exists() else ())
        return [call for call in calls if not names or call[0] in names]

    def notifications(self):
        return [call[-1] for call in self.calls("notify-send", "osascript")]

    def fail(self, name, message="it failed"):
        write(self.folder / f"{name}.fails", message)

    def fail_once(self, name, verb):
        write(self.folder / f"{name}.{verb}.once", "")
