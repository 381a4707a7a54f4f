import pytest

from backup_tool.apps.registry import APPS
from backup_tool.errors import AppOpen
from backup_tool.system.processes import Process

HUB = "/usr/lib/node_modules/@cline/cli-linux-x64/bin/cline"


@pytest.mark.parametrize(
    ("is_own", "name", "exe", "args"),
    [
        (True, "cline", HUB, (HUB, "--cline-hub-daemon")),
        (True, "node", "/usr/bin/node", ("node", "/usr/local/bin/cline", "--id", "1")),
        (True, "node.exe", r"C:\node.exe", ("node", "--no-warnings", r"C:\plugins\cline\core\cline-core.js")),
        (True, "cline-app", "/Applications/Cline.app/Contents/MacOS/cline-app", ()),
        (True, "code-sidecar.exe", r"D:\Cline\code-sidecar.exe", ()),
        (False, "node", "/usr/bin/node", ("node", "server.js", "cline")),
        (False, "vim", "/usr/bin/vim", ("vim", "cline")),
        (False, "decline", "/usr/bin/decline", ()),
    ],
)
def test_clines_own_programs(is_own, name, exe, args):
    assert APPS["cline"].program.is_own(Process(1, name, exe, args)) is is_own


def at_work(world, name, exe):
    return lambda: [Process(7, name, exe, paths_in_use=lambda: [str(world.home)])]


@pytest.mark.parametrize(
    ("is_host", "name", "exe"),
    [
        (True, "code", "/usr/share/code/code"),
        (True, "Code.exe", r"C:\Programs\Microsoft VS Code\Code.exe"),
        (True, "Electron", "/Applications/Visual Studio Code.app/Contents/MacOS/Electron"),
        (True, "node", "/home/a/.vscode-server/cli/servers/Stable-1/server/node"),
        (False, "Electron", "/Applications/Other.app/Contents/MacOS/Electron"),
        (False, "windsurf", "/usr/share/windsurf/windsurf"),
        (False, "codex", "/usr/bin/codex"),
    ],
)
def test_only_the_editor_that_holds_the_chats_counts(world, classic, is_host, name, exe):
    classic.chat("c")
    (source,) = world.api(processes=at_work(world, name, exe)).sources()
    assert bool(source.processes) is is_host


def test_any_editor_may_write_to_the_shared_folder(world, sdk):
    session = sdk.chat("c")
    world.snapshot()
    sdk.delete(session)
    with pytest.raises(AppOpen, match="windsurf"):
        world.api(processes=at_work(world, "windsurf", "/usr/share/windsurf/windsurf")).restore()
