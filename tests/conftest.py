import compileall
import math
import os
import random
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

import pytest
from hypothesis import settings

from backup_tool.system.machine import Machine
from tests.support.claude_code import ClaudeHome
from tests.support.clock import Clock
from tests.support.codex import CodexHome
from tests.support.cursor import CursorHome
from tests.support.effort import SEED, SOAK
from tests.support.programs import Programs
from tests.support.world import PROJECT, SHARED, World

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")

SHARES = {"soak": 0.008, "clients": 0.05, "slow": 0.06}  # what fits into the time that CI allows

OVERRIDES = (
    "AWS_",
    "CHATBAK_",
    "CLAUDE_",
    "CLINE_",
    "CODEX_",
    "COPILOT_",
    "CURSOR_",
    "FLATPAK_",
    "GEMINI_",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_TOKEN",
    "HUGGINGFACE_",
    "KILO_",
    "KIRO_",
    "OPENCODE_",
    "PI_",
    "QWEN_",
    "VSCODE_",
    "XDG_",
    "NO_COLOR",
    "FORCE_COLOR",
)


def pytest_addoption(parser):
    parser.addoption(
        "--soak", action="store_true", help="run the seeded tests at length, and those marked soak"
    )
    parser.addoption("--sample", metavar="SEED", help="run a slice of the cases, chosen by this seed")
    parser.addoption("--scene", action="append", help="play only this scene with each real client")


@pytest.hookimpl(trylast=True)  # after the selection by marker
def pytest_collection_modifyitems(config, items):
    """With --sample, keep a share of the cases of each marker.

    Those marked always are kept, and those marked full are not.
    """
    if seed := config.getoption("--sample"):
        groups, chosen = defaultdict(list), set()
        for item in (item for item in items if not any(map(item.get_closest_marker, ("always", "full")))):
            groups[next(filter(item.get_closest_marker, SHARES), "slow")].append(item)
        for name, group in groups.items():
            chosen.update(random.Random(seed + name).sample(group, math.ceil(len(group) * SHARES[name])))
        chosen.update(item for item in items if item.get_closest_marker("always"))
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]


def pytest_configure(config):
    if config.getoption("--soak"):
        os.environ[SOAK] = "1"
    os.environ[SEED] = config.getoption("--sample") or ""
    # The secret scanner takes seconds to compile its rules, and each test has a new home to cache them in.
    os.environ["KF_RULE_CACHE_DIR"] = str(config.cache.mkdir("secret-rules"))
    # Where Python is told to write no bytecode, every second process would compile the product anew.
    compileall.compile_dir(PROJECT / "backup_tool", quiet=2)
    # A shell's background job ignores Ctrl-C, and so would every process that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def away_from_the_real_home(tmp_path, monkeypatch):
    """No test may see the real home folder, by any route."""
    for name in [name for name in os.environ if name.startswith(OVERRIDES)]:
        monkeypatch.delenv(name)
    own = tmp_path / "own-home"
    own.mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(own))
    for name, folder in (("APPDATA", "Roaming"), ("LOCALAPPDATA", "Local")):
        monkeypatch.setenv(name, str(own / "AppData" / folder))
    # On Windows, platformdirs asks the system and ignores the variables above.
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(own / "AppData/Local"))
    monkeypatch.setenv("CHATBAK_DEBUG", "1")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")  # never a real keychain


@pytest.fixture
def world(tmp_path, monkeypatch, away_from_the_real_home):
    world = World(tmp_path.resolve())
    monkeypatch.setenv("CHATBAK_HOME", str(world.home))
    monkeypatch.setenv("CHATBAK_REPO", str(world.repo))
    monkeypatch.setenv("CHATBAK_CONFIG", str(world.config))
    return world


@pytest.fixture
def cursor(world):
    return CursorHome(world.home)


@pytest.fixture
def claude(world):
    return ClaudeHome(world.home)


@pytest.fixture
def codex(world):
    return CodexHome(world.home)


@pytest.fixture
def clock(monkeypatch):
    """The time as chatbak sees it, in this process."""
    clock, detect = Clock(), Machine.detect
    monkeypatch.setattr(Machine, "detect", lambda home=None: replace(detect(home), clock=clock))
    return clock


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Any test that installs a schedule or sends an alert needs this, so that neither is real."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'programs'}{os.pathsep}{os.environ['PATH']}")
    return Programs(tmp_path / "programs")


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("REQUIRE_SHARED") else pytest.skip)(f"needs the samples in {SHARED}")
    return SHARED


@pytest.fixture
def files_have_settled(monkeypatch):
    """As if the files were written a while ago, so that their `stat` is trusted."""
    monkeypatch.setattr("backup_tool.engine.views.live.RACY_NS", -(10**12))


@pytest.fixture
def spawn():
    """Start Python code in a second process, and return once it has printed a line."""
    children = []

    def start(code, *args, **options):
        command = [sys.executable, "-c", code, *map(str, args)]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options))
        assert children[-1].stdout.readline()
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def start_cursor(world):
    """Starts a real process that looks like the editor, at work in some folder."""
    name, idler = ("Cursor.exe", "cmd") if os.name == "nt" else ("cursor", "cat")  # both wait for input
    program, children = shutil.copy(shutil.which(idler), world.folder / name), []

    def start(folder=world.home):
        children.append(
            subprocess.Popen([program], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        )
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()
