import codecs
import json
import shutil

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.apps.zed import thread_json
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from tests.support.archives import members
from tests.support.world import sql, write
from tests.support.zed import PROJECT, VERSIONS, ZedHome, streamed, text_thread


def test_the_sample(world, zed, shared):
    zed.threads.parent.mkdir(parents=True)
    shutil.copyfile(shared / "samples/zed/threads/threads.db", zed.threads)
    chats = world.chats()
    assert {i: (c["title"], c["project"], c["prompts"], c["messages"]) for i, c in chats.items()} == {
        "registry-zed-legacy": ("legacy zed thread", "/workspace/registry-demo", 1, 2),
        "registry-zed-modern": ("read the zed thread store", "/workspace/registry-demo", 1, 2),
    }
    for chat_id in chats:
        prompt, reply = world.json("show", chat_id)["messages"]
        assert (prompt["role"], reply["role"]) == ("user", "assistant")
        assert all((prompt["text"], reply["text"], reply["thinking"]))


def test_everything_in_a_current_thread(world, zed):
    mention = {"Mention": {"uri": {"File": {"abs_path": "/p/a.rs"}}, "content": "fn main() {}"}}
    uses = [{"id": "1", "name": "grep", "input": {"type": "json", "value": {"a": 1}}}]
    uses += [{"id": "2", "name": "read", "raw_input": '{"b": 2}', "input": {"b": 2}}]
    results = {
        "1": {"content": [{"Text": "found"}, {"Image": {"source": "AA"}}]},
        "2": {"content": {"Text": "x"}},
    }
    content = [{"Thinking": {"text": "hm"}}, {"RedactedThinking": "x"}, *({"ToolUse": use} for use in uses)]
    messages = [
        {"User": {"id": "u", "content": [{"Text": "See "}, mention]}},
        {"Agent": {"content": content, "tool_results": results}},
        "Resume",
        {"Compaction": {"Summary": "So far"}},
    ]
    began = {"worktree_snapshots": [{"worktree_path": "/old", "git_state": {"current_branch": "main"}}]}
    zed.chat("c", messages=messages, folders=None, model={"model": "m"}, initial_project_snapshot=began)
    zed.edit_entry("c", "title_override", "Mine")
    shown = world.json("show", "c")
    facts = [shown["chat"][name] for name in ("title", "project", "branch", "updated")]
    assert facts == ["Mine", "/old", "main", "2026-07-19T09:00:02.123Z"]
    prompt, reply, summary = shown["messages"]
    assert (prompt["text"], reply["thinking"], reply["model"]) == ("See [@/p/a.rs]", "hm", "m")
    assert reply["tools"] == [
        {"name": "grep", "input": '{"a":1}', "output": "found\n[image]"},
        {"name": "read", "input": '{"b": 2}', "output": "x"},
    ]
    assert (summary["role"], summary["text"]) == ("system", "So far")


def test_results_on_the_next_message_are_no_prompt(world):
    messages = [
        {"role": "user", "segments": [{"type": "text", "text": "go"}]},
        {"role": "assistant", "segments": [], "tool_uses": [{"id": "1", "name": "ls", "input": {}}]},
        {"role": "user", "segments": [], "tool_results": [{"tool_use_id": "1", "content": "a.txt"}]},
        {"role": "user", "segments": [{"type": "text", "text": "Continue"}], "is_hidden": True},
    ]
    ZedHome(world.home, version="0.1.0").chat("c", messages=messages)
    shown = world.json("show", "c")
    assert [message["role"] for message in shown["messages"]] == ["user", "assistant", "system"]
    assert shown["messages"][1]["tools"] == [{"name": "ls", "input": "{}", "output": "a.txt"}]


def test_converting_a_thread_or_scrolling_it_is_no_change(world, zed):
    for version in VERSIONS:
        ZedHome(world.home, version=version).chat(f"v{version}", "one", "two")
    world.snapshot()
    for version in VERSIONS:
        zed.chat(f"v{version}", "one", "two", ui_scroll_position=7, draft_prompt="thr")
    assert world.changes() == {}


def test_what_can_happen_to_a_thread(world, zed):
    kinds = ("shrunk", "damaged", "unlisted", "moved", "renamed", "grown")
    for name in (*kinds, "archived", "same"):
        zed.chat(name, "one", "two")
    world.snapshot()
    zed.chat("shrunk", "one")
    sql(zed.threads, "UPDATE threads SET data = substr(data, 1, 40) WHERE id = 'damaged'")
    zed.unlist("unlisted")
    zed.edit_entry("moved", "folder_paths", "/elsewhere")
    zed.edit_entry("archived", "archived", 1)
    zed.edit_entry("renamed", "title_override", "Mine")
    zed.chat("grown", "one", "two", "three")
    assert world.changes() == {kind: kind for kind in kinds} | {"archived": "moved"}
    assert world.restore() == {"shrunk": "restore", "damaged": "restore", "unlisted": "relist"}
    assert world.changes().keys() == {"moved", "archived", "renamed", "grown"}


def test_a_bad_row_affects_one_chat(world, zed):
    odd = json.dumps({"messages": [None, 7, [], {"User": 1}, {"role": "user", "segments": 3}]})
    bad = {"noise": b"noise", "number": 7, "list": streamed(b"[]"), "huge": streamed(b" " * 9_000_000)}
    for name, data in {**bad, "odd": streamed(odd.encode())}.items():
        zed.chat(name, "one")
        sql(zed.threads, "UPDATE threads SET data = ? WHERE id = ?", data, name)
    zed.chat("good", "half an emoji \ud83d", "two")
    zed.chat("draft")
    chats = world.chats()
    assert {name for name, chat in chats.items() if chat["damage"]} == bad.keys()
    assert (chats["good"]["messages"], chats["good"]["project"]) == (2, PROJECT)
    assert "too large" in chats["huge"]["damage"]
    assert "draft" not in chats


def test_an_unchanged_thread_is_not_parsed_again(world, zed, monkeypatch):
    zed.chat("old", "one")
    world.snapshot()
    zed.chat("new", "two")
    parsed, messages = [], thread_json.messages
    monkeypatch.setattr(thread_json, "messages", lambda t: parsed.append(t["title"]) or messages(t))
    assert world.snapshot()["tools"]["zed"]["chats"] == 2
    assert parsed == ["About new"]


def test_text_threads_however_they_were_saved(world, zed):
    texts = ["Déjà 日本?", "Oui."]
    text_thread(zed.data, "No id", *texts, version="0.1.0")
    path = text_thread(zed.data, "Resaved", *texts, thread_id="t")
    pretty = json.dumps(json.loads(path.read_bytes()), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    write(path, codecs.BOM_UTF8 + pretty.encode())
    assert {chat["title"]: world.texts(i) for i, chat in world.chats().items()} == {
        "No id": texts,
        "Resaved": texts,
    }


def test_a_text_thread_that_cannot_be_told_apart_gets_a_warning(world, zed):
    write(zed.data / "conversations/Noise - 1.zed.json", "noise")
    assert "Noise - 1.zed.json has content" in world.snapshot()["warnings"][0]


def test_the_store_from_before_sqlite_is_kept_as_bytes(world, zed):
    write(zed.data / "threads/threads-db.1.mdb/data.mdb", b"opaque")
    assert "no chat could be read" in world.snapshot()["warnings"][0]
    world.wipe()
    world.restore("latest", "--exact")
    assert (zed.data / "threads/threads-db.1.mdb/data.mdb").read_bytes() == b"opaque"


def test_no_archive_has_the_store_from_before_sqlite(world, zed):
    zed.chat("c", "one", "two")
    write(zed.data / "threads/threads-db.1.mdb/data.mdb", b"a deleted thread on a free page")
    world.snapshot()
    world.run("archive", "latest", file := world.folder / "chats.tar.zst")
    files = members(file)
    assert any(name.endswith("threads/threads.db") for name in files)
    assert not any(b"a deleted thread" in data for data in files.values())


@pytest.mark.parametrize(
    ("system", "variable", "moved", "usual"),
    [
        ("linux", "XDG_DATA_HOME", "zed", ".local/share/zed"),
        ("linux", "FLATPAK_XDG_DATA_HOME", "zed", ".var/app/dev.zed.Zed/data/zed"),
        ("windows", "LOCALAPPDATA", "Zed", "AppData/Local/Zed"),
    ],
)
def test_a_variable_adds_a_root_and_hides_none(tmp_path, system, variable, moved, usual):
    machine = Machine(system, tmp_path, "id", "name", {variable: str(tmp_path / "other")})
    folders = [folder for _, folder in APPS["zed"].roots(machine)]
    assert folders[0] == tmp_path / "other" / moved
    assert tmp_path / usual in folders


@pytest.mark.parametrize(
    ("is_own", "name", "exe", "args"),
    [
        (True, "zed", "/Applications/Zed Preview.app/Contents/MacOS/zed", ()),
        (True, "zed-editor", "/app/libexec/zed-editor", ()),
        (True, "Zed.exe", r"C:\Users\a\AppData\Local\Programs\Zed\Zed.exe", ()),
        (False, "zed", "/usr/sbin/zed", ()),
        (False, "zed", "", ("/usr/bin/zed", "-F")),
        (False, "vim", "/usr/bin/vim", ("vim", "zed")),
    ],
)
def test_its_processes(is_own, name, exe, args):
    assert APPS["zed"].program.is_own(Process(1, name, exe, args)) == is_own
