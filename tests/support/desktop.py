"""A private Linux desktop: Debian's cron, D-Bus and the notification daemon dunst, in namespaces of its own.

The packages are unpacked into `.programs/` and laid over /usr there, so nothing is installed on the machine.
"""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.world import PROJECT, write

UNPACKED = PROJECT / ".programs/desktop"
PACKAGES = ("cron", "dbus-daemon", "dbus-x11", "dunst", "libnotify-bin", "libfaketime", "xvfb")
PATH = "/usr/sbin:/usr/bin"
# Only cron's own clock runs fast, as it starts its jobs with an empty environment.
START = r"""
set -e
mount -t overlay overlay -o "lowerdir=$UNPACKED/usr:/usr" /usr
mount -t overlay overlay -o "lowerdir=$OWN/etc:/etc" /etc
for folder in /run /var/spool /var/lib /etc/cron.d; do mount -t tmpfs tmpfs $folder; done
mkdir -p /run/user/0 /var/spool/cron/crontabs /var/lib/xkb
export DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/0/bus
dbus-daemon --session --address="$DBUS_SESSION_BUS_ADDRESS" --fork
mkfifo /run/display
Xvfb -nolock -nolisten unix -displayfd 3 3>/run/display &
DISPLAY=":$(head -n 1 /run/display)" stdbuf -oL dunst -print >"$OWN/shown" &
LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketime.so.1) FAKETIME="+0 x60" cron -f &
until dunstctl is-paused >/dev/null; do kill -0 %2; sleep 0.2; done
echo ready
read -r  # ends with the test, even one that is killed, and the namespace ends with this shell
"""


def unpack():
    """Fetch the packages, and those that they need and the machine lacks."""
    if (UNPACKED / "usr").exists():
        return
    UNPACKED.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=UNPACKED.parent.resolve()) as folder:
        options = ["-qq", "--download-only", "--reinstall", "--no-install-recommends"]
        options += ["-o", f"Dir::Cache::Archives={folder}", "-o", "Debug::NoLocking=true"]
        subprocess.run(["apt-get", "install", *options, *PACKAGES], check=True)
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, f"{folder}/tree"], check=True)
        for name in ("bin", "lib", "sbin"):  # on the machine these are links into /usr
            if (apart := Path(folder, "tree", name)).exists():
                shutil.copytree(apart, apart.parent / "usr" / name, symlinks=True, dirs_exist_ok=True)
        shutil.move(f"{folder}/tree", UNPACKED)


class Desktop:
    def __init__(self, folder, home, process):
        self.folder, self.home, self.process = folder, home, process

    def run(self, *command):
        """Run a command in a shell of this desktop's user, and return what it prints."""
        spaces = f"/proc/{self.process.pid}/ns"
        enter = [
            "nsenter",
            f"--mount={spaces}/mnt",
            f"--net={spaces}/net",
            f"--pid={spaces}/pid_for_children",
        ]
        env = {"PATH": PATH, "HOME": str(self.home), "LANG": "C.UTF-8"}
        done = subprocess.run([*enter, *command], env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def shown(self):
        """Return what dunst has printed about the notifications that it showed."""
        return (self.folder / "shown").read_text()


@contextmanager
def desktop(folder, home):
    unpack()
    write(folder / "etc/passwd", f"root:x:0:0::{home}:/bin/sh\n")  # cron takes a job's home from here
    write(folder / "etc/group", "root:x:0:\n")
    write(
        folder / "etc/pam.d/cron",
        "".join(f"{k} required pam_permit.so\n" for k in ("auth", "account", "session")),
    )
    write(folder / "etc/crontab", "")  # the machine's own jobs must not run
    (folder / "etc/cron.d").mkdir()
    env = {"PATH": PATH, "HOME": str(folder), "OWN": str(folder), "UNPACKED": str(UNPACKED.resolve())}
    command = ["unshare", "--mount", "--net", "--ipc", "--pid", "--mount-proc", "--kill-child"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "bash", "-c", START], env=env, **pipes) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield Desktop(folder, home, process)
        finally:
            process.kill()
