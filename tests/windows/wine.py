"""Runs Python's Windows build on this checkout, under Wine. All workarounds for Wine are here.

    python3 scripts/run.py python -m tests.windows.wine -m pytest -n0 tests/sqlite

Each run has a drive C: of its own and no network, and all its processes end with it.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path, PureWindowsPath

from tests.clients.sandbox import PACKAGES, UNSHARE
from tests.support.world import PROJECT

INSTALLED = (PROJECT / ".programs/windows").resolve()
PYTHON, PREFIX, CODEX = INSTALLED / "python", INSTALLED / "prefix", INSTALLED / "codex"
LOCK = PROJECT / "requirements.lock"
VERSION = "3.12"

# Without its drivers Wine starts sooner, and `os.stat` is five times as fast.
LEFT_OUT = "mscoree,mshtml,winemenubuilder.exe,mountmgr.sys,winebus.sys,wineusb.sys="
# Python calls three functions that Wine 8 lacks.
SITE_CUSTOMIZE = """\
import _winapi, os, sys
sys.modules["_wmi"] = None
del _winapi.CopyFile2
os.getppid = lambda: __import__("psutil").Process().ppid()

# Wine claims to make a link, and makes none. This is how Windows answers most users.
def symlink(*_, **__):
    raise OSError(0, "A required privilege is not held by the client", None, 1314)
os.symlink = symlink

# A scheduled job gets no PYTHONPATH. Each run links this to its own checkout.
sys.path.append("C:/project")
"""
# Rust's standard library needs one more.
FORWARDER = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
# With no drivers there is no list of drives, and psutil fails on an empty one.
START = r"""
import ctypes, subprocess, sys
ctypes.windll.kernel32.DefineDosDeviceW(1, "Q:", r"\Device\Null")
sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))
"""
LOOPBACK = 'ip link set lo up && "$@" </dev/null 2>&1 | cat; exit "${PIPESTATUS[0]}"'


def run(*args, folder, **variables):
    """Run Windows Python with drive C: below `folder`, and return its exit code."""
    _install_once(PYTHON, VERSION + SITE_CUSTOMIZE + LOCK.read_text(), _install_python)
    _install_once(PREFIX, FORWARDER, _install_prefix)
    prefix = folder / "prefix"
    shutil.copytree(PREFIX, prefix, symlinks=True, ignore=shutil.ignore_patterns("windows", "wineserver"))
    (prefix / "drive_c/windows").symlink_to(PREFIX / "drive_c/windows")
    (prefix / "drive_c/project").symlink_to(PROJECT)
    variables |= {"PYTHONPATH": _on_drive_z(PROJECT), "UNDER_WINE": "1"}
    return _wine(prefix, ["wine", PYTHON / "python.exe", "-c", START, *args], variables)


def install_codex():
    """Return the path, under Wine, of the Windows build of the Codex that the client tests use."""
    package = "{}@{}-win32-x64".format(*PACKAGES["Codex"])
    options = ["--prefix", CODEX, "--no-fund", "--no-audit", "--ignore-scripts", "--force"]
    _install_once(CODEX, package, lambda: subprocess.run(["npm", "install", *options, package], check=True))
    return _on_drive_z(next(CODEX.rglob("codex.exe")))


def _on_drive_z(path):
    return str(PureWindowsPath("Z:", path))


def _wine(prefix, command, variables):
    env = {"PATH": "/usr/bin:/usr/sbin:/bin", "HOME": prefix, "USER": "ada", "LANG": "C.UTF-8", **variables}
    env |= {"WINEPREFIX": prefix, "WINEDEBUG": "-all", "WINEDLLOVERRIDES": LEFT_OUT}
    return subprocess.call([*UNSHARE.split(), "bash", "-c", LOOPBACK, "-", *command], cwd=PROJECT, env=env)


def _install_once(folder, recipe, install):
    import fcntl

    INSTALLED.mkdir(parents=True, exist_ok=True)
    wanted, marker = hashlib.sha256(recipe.encode()).hexdigest(), folder / "installed-from"
    with folder.with_suffix(".lock").open("w") as lock:  # tests run in several processes
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists() or marker.read_text() != wanted:
            shutil.rmtree(folder, ignore_errors=True)
            install()
            marker.write_text(wanted)


def _install_python():
    packages = PYTHON / "Lib/site-packages"
    with tempfile.TemporaryDirectory(dir=INSTALLED) as home:
        conda = ["micromamba", "create", "--yes", "--quiet", "--root-prefix", home, "--prefix", PYTHON]
        conda += ["--platform", "win-64", "--channel", "conda-forge", "--no-pyc", f"python={VERSION}"]
        subprocess.run(conda, check=True, env=os.environ | {"HOME": home})
        uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--cache-dir", home]
        uv += ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", VERSION]
        subprocess.run([*uv, "--only-binary=:all:", "--target", packages, "-r", LOCK], check=True)
    (packages / "sitecustomize.py").write_text(SITE_CUSTOMIZE)


def _install_prefix():
    PREFIX.mkdir()
    boot = "wine wineboot --init && wine winecfg -v win10 && wineserver --wait"
    assert _wine(PREFIX, ["sh", "-c", boot], {}) == 0, "Wine did not start"
    (PREFIX / "q").mkdir()
    (PREFIX / "dosdevices/q:").symlink_to("../q")
    (PREFIX / "forwarder.def").write_text(FORWARDER)
    library = PREFIX / "drive_c/windows/system32/bcryptprimitives.dll"
    link = ["ld", "-m", "i386pep", "--shared", "--entry=0", "-o", library, PREFIX / "forwarder.def"]
    subprocess.run(link, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(run(*sys.argv[1:], folder=Path(scratch)))
