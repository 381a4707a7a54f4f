"""Stand-ins for the schedulers' commands and the desktop's notifier. They note how they were called."""

import ensurepip
import io
import json
import os
import shlex
import sys
import zipfile
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from tests.support.world import write

SCHEDULER = "task-scheduler" if os.name == "nt" else "cron"
"""For a test that needs a schedule of any kind. cron refuses a path with a backslash."""

SCRIPT = """
import json, os, pathlib, sys
name, args, folder = sys.argv[1], sys.argv[2:], pathlib.Path(__file__).parent
with (folder / "calls").open("a") as calls:
    print(json.dumps([name, *args]), file=calls)
if name == "powershell.exe":
    with (folder / "toasts").open("a") as toasts:
        print(json.dumps(os.environ["CHATBAK_TOAST"]), file=toasts)
if (folder / f"{name}.fails").exists():
    sys.exit((folder / f"{name}.fails").read_text())
for once in folder.glob(f"{name}.*.once"):
    if once.name.split(".")[1] in args:
        once.unlink()
        sys.exit("not now")
job = folder / f"{name}.job"
if "/XML" in args:
    job.write_bytes(pathlib.Path(args[args.index("/XML") + 1]).read_bytes())
elif {"enable", "bootstrap", "-"} & set(args):
    job.write_bytes(sys.stdin.buffer.read())
elif {"disable", "bootout", "/Delete"} & set(args):
    job.unlink(missing_ok=True)
elif {"is-enabled", "print", "/Query", "-l"} & set(args):
    sys.stdout.buffer.write(job.read_bytes() if job.exists() else sys.exit("no crontab for ada"))
"""
NOTIFIERS = ("notify-send", "osascript", "powershell.exe")
NAMES = ("systemctl", "crontab", "launchctl", "schtasks", *NOTIFIERS)


class Programs:
    def __init__(self, folder):
        self.folder, script = folder, write(folder / "stand_in.py", SCRIPT)
        for name in NAMES:
            (_write_exe if os.name == "nt" else _write_shell_script)(folder, name, script)
        self.crontab = folder / "crontab.job"
        self.job = folder / "schtasks.job" if os.name == "nt" else self.crontab

    def job_arguments(self):
        """Return the arguments of chatbak in the job that `SCHEDULER` was given."""
        if os.name == "nt":
            line = ElementTree.parse(self.job).findtext(".//{*}Arguments")
            words = [word.strip('"') for word in shlex.split(line, posix=False)]
        else:
            words = shlex.split(self.job.read_text().splitlines()[1].partition(">/dev/null")[0])
        return words[words.index("backup_tool") + 1 :]

    def calls(self, *names):
        return [call for call in self._log("calls") if not names or call[0] in names]

    def notifications(self):
        toasts = [ElementTree.fromstring(toast).findtext(".//text[2]") for toast in self._log("toasts")]
        return [call[-1] for call in self.calls("notify-send", "osascript")] + toasts

    def fail(self, name, message="it failed"):
        write(self.folder / f"{name}.fails", message)

    def fail_once(self, name, verb):
        write(self.folder / f"{name}.{verb}.once", "")

    def _log(self, name):
        log = self.folder / name
        return map(json.loads, log.read_text().splitlines() if log.exists() else ())


def _write_shell_script(folder, name, script):
    line = shlex.join([sys.executable, "-I", "-S", str(script), name])
    write(folder / name, f'#!/bin/sh\nexec {line} "$@"\n').chmod(0o755)


def _write_exe(folder, name, script):
    """Write a program as pip does for a console script: a launcher, a #! line and a zipped module."""
    main = f"import sys; sys.argv.insert(1, {name!a}); __file__ = {str(script)!a}; exec({SCRIPT!a})"
    module = io.BytesIO()
    with zipfile.ZipFile(module, "w") as archive:
        archive.writestr("__main__.py", main)
    line = f'#!"{sys.executable}" -I -S\n'.encode()
    write(folder / f"{Path(name).stem}.exe", _launcher() + line + module.getvalue())


@cache
def _launcher():
    (pip,) = Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")
    with zipfile.ZipFile(pip) as wheel:
        return wheel.read("pip/_vendor/distlib/t64.exe")
