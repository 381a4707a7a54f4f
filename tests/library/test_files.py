"""The files that chats read and edited."""

import json
import shutil

import pytest

from backup_tool.apps.claude_code.app import CLAUDE_CODE
from backup_tool.config import default_cache_path
from backup_tool.library.files import read_uses
from backup_tool.model.message import Message, ToolCall
from tests.apps.cursor.test_samples import samples, v10, v16  # noqa: F401 - fixtures
from tests.support.copilot import CopilotHome, request
from tests.support.secrets import GITHUB
from tests.support.world import tree, write

PATCH = "*** Begin Patch\n*** Update File: a.py\n*** Move to: b.py\n@@\n-x\n+cat y\n*** End Patch"
READ, EDITED, MOVED = {"a.py": "read"}, {"a.py": "edited"}, {"a.py": "edited", "b.py": "edited"}
CALLS = [
    ("Read", {"file_path": "a.py"}, READ),
    ("MultiEdit", {"file_path": "a.py", "edits": [{"old_string": "b.py"}]}, EDITED),
    ("NotebookEdit", {"notebook_path": "a.py"}, EDITED),
    ("Write", {"file_path": "a.py", "content": f"apply_patch {PATCH}"}, EDITED),
    ("edit", {"filePath": "a.py"}, EDITED),
    ("replace", {"file_path": "a.py"}, EDITED),
    ("read_many_files", {"paths": ["a.py", "src/*.py"]}, READ),
    ("view_file", {"AbsolutePath": "a.py"}, READ),
    ("write_to_file", {"TargetFile": "a.py"}, EDITED),
    ("editedExistingFile", {"tool": "editedExistingFile", "path": "a.py"}, EDITED),
    ("appliedDiff", {"batchDiffs": [{"path": "a.py"}]}, EDITED),
    ("fs_write", {"command": "create", "path": "a.py"}, EDITED),
    ("str_replace_editor", {"command": "view", "path": "a.py"}, READ),
    ("move_path", {"source_path": "a.py", "destination_path": "b.py"}, MOVED),
    ("Read", "path: a.py\nlimit: 5", READ),
    ("apply_patch", PATCH, MOVED),
    ("apply_patch", {"patchText": PATCH.replace("\n", "\r\n")}, MOVED),
    ("shell", {"command": ["apply_patch", PATCH]}, MOVED),
    ("exec_command", {"cmd": f"apply_patch <<'EOF'\n{PATCH}\nEOF"}, MOVED),
    ("exec", f"await tools.apply_patch({json.dumps(PATCH)})", MOVED),
    ("shell", {"command": ["bash", "-lc", "nl -ba a.py | sed -n '1,20p'"]}, READ),
    ("exec_command", {"cmd": "sed -n 1,20p a.py 2>/dev/null", "workdir": "/p"}, {"/p/a.py": "read"}),
    ("Bash", {"command": "cd src && head -n 5 'a b.py' 2>&1"}, {"src/a b.py": "read"}),
    ("Bash", {"command": "sed -i '' 's/x/y/' a.py"}, EDITED),
    ("Bash", {"command": "cat <<EOF > a.py\nrm c.py\nEOF\ntouch b.py"}, MOVED),
    ("Bash", {"command": 'git commit -m "x > y; cat z" && cat $FILE *.py'}, {}),
    ("Grep", {"path": "a.py", "pattern": "x"}, {}),
    ("read_lints", {"paths": ["a.py"]}, {}),
    ("ReadMcpResource", {"uri": "https://example.com/a.py"}, {}),
    ("Edit", {"file_path": 7}, {}),
]


def test_tool_calls_in_the_shapes_of_each_app():
    for name, given, expected in CALLS:
        call = ToolCall(name, given if isinstance(given, str) else json.dumps(given))
        assert read_uses([Message("", "assistant", tools=(call,))]) == expected, call
    tagged = "<read_file>\n<path>a.py</path></read_file> <list_files><path>src</path></list_files>"
    assert read_uses([Message("", "assistant", tagged)]) == READ


def use(claude, chat, tool, path):
    claude.record(chat, "assistant", [{"type": "tool_use", "name": tool, "input": {"file_path": path}}])


def files(world, chat):
    return [(each["action"], each["path"]) for each in world.json("show", chat)["chat"]["files"]]


def test_edits_come_first_and_a_path_may_be_relative_or_a_folder(world, claude, monkeypatch):
    project = world.folder / "shop"
    write(project / "src/a.py", "")
    for chat, tool, path in (
        ("edits", "Edit", "./src/a.py"),
        ("reads", "Read", str(project / "src/a.py")),
        ("beside", "Edit", "src2/a.py"),
    ):
        claude.chat(chat, project=str(project))
        use(claude, chat, tool, path)
    use(claude, "edits", "Read", str(project / "src/a.py"))
    use(claude, "edits", "Read", "b.py")
    claude.chat("namesake")
    use(claude, "namesake", "Read", "src/a.py")
    assert list(world.chats("--file", "src/a.py")) == ["edits", "namesake", "reads"]
    assert list(world.chats("--file", project / "src")) == ["edits", "reads"]
    monkeypatch.chdir(project)
    assert list(world.chats("--file", "src/a.py")) == ["edits", "reads"]
    assert list(world.chats("--file", "src/a.py", "--project", "api")) == ["namesake"]
    assert list(world.chats("--file", ".")) == ["edits", "beside", "reads"]
    assert world.chats("--file", "rc/a.py") == {}
    assert files(world, "edits") == [("edited", str(project / "src/a.py")), ("read", str(project / "b.py"))]
    assert "\nRead: b.py\n" in world.run("show", "edits", "--no-tools").out
    assert "read b.py\n" in world.run("chats", "--file", "b.py").out
    world.run("chats", "--file", "", code=2)


def test_windows_spellings_and_uris_are_one_file(world, claude):
    claude.chat("c", project="C:\\my shop")
    spellings = (
        "src\\A.py",
        "c:/my shop/src/a.py",
        "file:///c%3A/my%20shop/src/a.py#L3",
        "/c:/my shop/src/a.py",
    )
    for path in (*spellings, "\\\\?\\C:\\my shop\\src\\a.py"):
        use(claude, "c", "Read", path)
    use(claude, "c", "Edit", "file://server/share/b.py")
    assert files(world, "c") == [("edited", "\\\\server\\share\\b.py"), ("read", "C:\\my shop\\src\\A.py")]
    for path in (*spellings, "C:\\my shop", "\\\\server\\share"):
        assert list(world.chats("--file", path)) == ["c"], path


def test_copilot_records_its_edits_apart_from_its_tool_calls(world):
    code = CopilotHome(world.home)
    code.chat("c")
    edit = {"kind": "textEditGroup", "uri": {"path": "/work/my shöp/a.py", "scheme": "file"}}
    code.log("c", {"kind": 2, "k": ["requests"], "v": [request("fix", "") | {"response": ["Fixed.", edit]}]})
    assert files(world, "c") == [("edited", "/work/my shöp/a.py")]


def test_only_changed_chats_are_read_and_a_forgotten_one_leaves_the_cache(world, claude, monkeypatch):
    for chat in ("gone", "stays"):
        claude.chat(chat)
        use(claude, chat, "Edit", f"{chat}-xylophone.py")
    world.snapshot()
    assert list(world.chats("--file", "gone-xylophone.py")) == ["gone"]
    read, messages = [], CLAUDE_CODE.reader.messages
    monkeypatch.setattr(
        CLAUDE_CODE.reader, "messages", lambda view, chat: read.append(chat.id) or messages(view, chat)
    )
    use(claude, "stays", "Edit", "new.py")
    assert (list(world.chats("--file", "new.py")), read) == (["stays"], ["stays"])
    claude.delete("gone")
    world.run("forget", "gone", "--yes")
    cached = b"".join(tree(default_cache_path()).values())
    assert (b"gone-xylophone" in cached, b"stays-xylophone" in cached) == (False, True)


def test_a_secret_in_a_path_is_masked(world, claude):
    claude.chat("c")
    use(claude, "c", "Read", f"keys/{GITHUB}")
    assert GITHUB not in world.run("show", "c", "--redact").out


def test_captured_cursor_chats(world, v10, v16):  # noqa: F811
    assert files(world, v16)[0] == ("edited", "/Users/dev/projects/temp/cursortest2/notes.md")
    assert list(world.chats("--file", "checkpoint_agent/agent_preset.rs")) == [v10]
    assert files(world, v10)[0][0] == "edited"


@pytest.mark.parametrize(
    ("sample", "place", "file", "action"),
    [
        ("claude-code/home", ".", "/home/dev/code/shop-api/notes.txt", "edited"),
        ("cline/sdk", ".cline/data", "components/agent-sidebar.tsx", "edited"),
        ("cline/sdk", ".cline/data", "ui/button.tsx", "read"),
    ],
)
def test_captured_homes(world, shared, sample, place, file, action):
    shutil.copytree(
        shared / "samples" / sample, world.home / place, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    assert {chat["files"][0]["action"] for chat in world.chats("--file", file).values()} == {action}


def test_a_captured_copilot_chat(world, shared):
    code = CopilotHome(world.home, suffix=".json")
    write(code.folder / "c.json", (shared / "samples/copilot/export-two-requests.json").read_bytes())
    folder = "/Users/example/githubs/repo-organizer"
    assert files(world, "c") == [
        ("read", f"{folder}/PRD.md"),
        ("read", f"{folder}/.github/copilot-instructions.md"),
    ]
