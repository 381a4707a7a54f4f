"""Editors that host an extension are found by their shape, whatever they are called."""

import json
import shutil
from dataclasses import replace

import pytest

from backup_tool.errors import AppOpen
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.editors import hosts_of
from tests.support.cline import ClassicHome, SdkHome
from tests.support.cline_forks import KiloHome, RooHome
from tests.support.copilot import CopilotHome
from tests.support.editor import get_state, put_state
from tests.support.world import mostly_slow, tree, write

CLINE, ROO = "saoudrizwan.claude-dev", "rooveterinaryinc.roo-cline"
MACOS, WINDOWS = "Library/Application Support", "AppData/Roaming"


def cline_at(root):
    home = ClassicHome(root)
    home.root, home.index = root, root / "state/taskHistory.json"
    return home


def roo_at(root):
    home = RooHome(root)
    home.root = root
    return home


def kilo_at(root):
    home = KiloHome(root)
    home.root, home.database = root, root.with_name("state.vscdb")
    return home


def storage(folder, extension):
    return f"{folder}/User/globalStorage/{extension}"


PLACES = [
    (cline_at, storage(".config/Antigravity IDE", CLINE)),
    (cline_at, storage(f"{MACOS}/Windsurf - Next", CLINE)),
    (cline_at, storage(f"{WINDOWS}/Trae CN", CLINE)),
    (cline_at, storage(".positron-server/data", CLINE)),
    (cline_at, storage(".config/Code", "saoudrizwan.cline-nightly")),
    (roo_at, storage(f"{MACOS}/Devin", ROO)),
    (roo_at, storage(".config/Cursor Nightly", ROO)),
    (roo_at, storage(".var/app/co.posit.Positron/config/Positron", ROO)),
    (roo_at, storage(".local/share/code-server", ROO)),
    (roo_at, storage(".config/Code", "rooveterinaryinc.roo-code-nightly")),
    (roo_at, storage(".config/Positron", "zoocodeorganization.zoo-code")),
    (roo_at, ".vscode-mock/global-storage"),
    (kilo_at, storage(".config/Positron", "kilocode.kilo-code")),
]


@pytest.mark.parametrize("place", mostly_slow(PLACES), ids=lambda place: place[1])
def test_a_wiped_host_is_missed_and_comes_back(world, place):
    make, folder = place
    app = make(world.home / folder)
    task = app.chat("t", "one", "two")
    assert world.snapshot()["warnings"] == []
    world.wipe()
    world.snapshot(code=3)
    assert world.lost() == {task: "vanished"}
    assert world.restore() == {task: "restore"}
    assert app.listed() == {task}


def test_its_chats_go_to_that_editor_on_a_new_machine_of_another_os(world):
    task = roo_at(world.home / storage(f"{MACOS}/Positron", ROO)).chat("t", "one", "two")
    snapshot = world.snapshot()["id"]
    new = world.folder / "new home"
    (new / "AppData/Roaming").mkdir(parents=True)
    assert world.restore(snapshot, "--home", new) == {task: "restore"}
    assert roo_at(new / storage(f"{WINDOWS}/Positron", ROO)).listed() == {task}


def test_copilot_is_found_in_any_host_that_is_no_app_of_its_own(world):
    chats = {}
    for product in ("Positron", "Devin"):
        app = CopilotHome(world.home, product=product)
        chats[product] = app.chat(product, "one", "two")
        (app.user / "globalStorage/github.copilot-chat").mkdir(parents=True)
    assert world.chats("--tool", "copilot").keys() == {chats["Positron"]}


def test_an_editor_in_a_browser_gets_its_files_back_and_no_list(world):
    app = CopilotHome(world.home, product="code-server")
    chat = app.chat("c", "one", "two")
    task = kilo_at(app.user / "globalStorage/kilocode.kilo-code").chat("t", "one", "two")
    (app.user / "globalStorage/github.copilot-chat").mkdir()
    for database in list(app.user.rglob("state.vscdb")):
        database.unlink()
    folder = shutil.move(
        app.user.parent, write(world.home / ".local/share/other", "").with_name("code-server")
    )
    world.snapshot()
    files = tree(folder)
    assert {name: each["listed"] for name, each in world.chats().items()} == {chat: None, task: None}
    shutil.rmtree(folder)
    result = world.run("restore", "--yes")
    said = " ".join((result.out + result.err).split())
    assert "keeps its list of chats in your browser" in said
    assert "cannot be edited" in said
    (to_import,) = folder.glob("User/workspaceStorage/*/chatSessions/c.json")
    assert json.loads(to_import.read_bytes())["requests"][0]["message"]["text"] == "one"
    assert world.json("restore", "--yes", "--chat", chat)["actions"] == []
    to_import.unlink()
    assert (tree(folder), world.lost()) == (files, {})


@pytest.mark.parametrize("name", ["..", ".. ", "...", "D:elsewhere", "a\0b", "a\\..\\..", "../.ssh"])
@pytest.mark.parametrize("parent", [".config", WINDOWS, "/etc"])
def test_a_snapshots_root_leads_to_nothing_but_an_editors_folder(world, parent, name):
    machine = replace(Machine.detect(world.home), saved_roots={"copilot": {f"{parent}/{name}"}})
    assert list(hosts_of(machine, "github.copilot-chat", "copilot", "")) == []


def test_kilos_list_under_another_profile_is_stored(world):
    app = KiloHome(world.home)
    app.database = app.user / "profiles/-1a2b/globalStorage/state.vscdb"
    task = app.chat("t", "one", "two")
    put_state(app.database, "secret://kilo", "a-planted-credential")
    world.snapshot()
    world.run("restore", "latest", "--to", world.folder / "out")
    saved = world.folder / "out" / app.database.relative_to(world.home)
    assert [entry["id"] for entry in get_state(saved, app.extension)["taskHistory"]] == [task]
    assert b"a-planted-credential" not in saved.read_bytes()


def blocks(world, process):
    try:
        world.api(processes=lambda: [process], other_home=False).restore(dry_run=False)
    except AppOpen:
        return True
    return False


@pytest.mark.parametrize(
    "host",
    mostly_slow(
        [
            (".config/Trae CN", Process(7, "Trae CN.exe")),
            (".config/Antigravity IDE", Process(7, "antigravity-ide", "/opt/a/antigravity-ide")),
            (
                ".config/Positron",
                Process(7, "Electron", "/Applications/Positron.app/Contents/MacOS/Electron"),
            ),
            (".config/Renamed", Process(7, "other", "/opt/other", ("other", "--user-data-dir={}"))),
            (".config/Locked", Process(99, "other")),
            (".local/share/code-server", Process(7, "node", "/opt/code-server-4.114.0-linux-amd64/lib/node")),
            (".positron-server/data", Process(7, "node", "/home/a/.positron-server/bin/1/node")),
            (
                ".local/share/code-server",
                Process(7, "node", "/usr/bin/node", ("node", "/opt/code-server/out/entry")),
            ),
        ]
    ),
)
def test_a_running_host_blocks_a_restore(world, host):
    folder, process = host
    app = roo_at(world.home / storage(folder, ROO))
    task = app.chat("t", "one", "two")
    write(world.home / folder / "code.lock", "99")
    world.snapshot()
    shutil.rmtree(app.root)
    args = tuple(arg.format(world.home / folder) for arg in process.args)
    assert blocks(world, Process(process.pid, process.name, process.exe, args))
    assert not blocks(world, Process(8, "code", "/usr/share/code/code"))
    assert app.listed() == {task}


def test_any_host_of_cline_blocks_a_restore_into_the_shared_folder(world):
    app, host = SdkHome(world.home), world.home / ".config/Positron"
    session = app.chat("s", "one", "two")
    world.snapshot()
    app.delete(session)
    editor = Process(7, "positron", "/opt/positron", ("positron", f"--user-data-dir={host}"))
    (host / "User/globalStorage" / CLINE).mkdir(parents=True)
    assert blocks(world, editor)
    shutil.rmtree(host)
    assert not blocks(world, editor)


def test_with_no_terminal_an_idle_daemon_does_not_keep_cline_out_of_a_snapshot(world):
    SdkHome(world.home).chat("s", "one", "two")
    daemon = Process(7, "cline", "/usr/bin/cline", ("cline", "--cline-hub-daemon"))
    result = world.api(processes=lambda: [daemon], other_home=False).snapshot()
    assert (result.tools["cline"]["state"], result.tools["cline"]["chats"], result.partial) == (
        "live",
        1,
        False,
    )
