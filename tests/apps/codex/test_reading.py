from dataclasses import replace

import pytest
import zstandard

from backup_tool import Chatbak
from backup_tool.apps.registry import APPS
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from tests.support.claude_code import append
from tests.support.codex import CodexHome
from tests.support.reads import opened_files
from tests.support.world import write


def compress(path):
    packed = write(path.with_name(f"{path.name}.zst"), zstandard.compress(path.read_bytes()))
    path.unlink()
    return packed


def test_a_subagent_is_known_by_its_own_id(world, codex):
    parent = codex.chat("parent")
    child = codex.chat(
        "child", session_id=parent, source={"subagent": {"thread_spawn": {"parent_thread_id": parent}}}
    )
    assert {c["id"]: (c["parent"], c["relation"]) for c in world.chats().values()} == {
        parent: (None, None),
        child: (parent, "subagent"),
    }


def test_tools_and_reasoning_are_shown_and_injected_context_is_not(world, codex):
    chat = codex.chat("c", "one")
    for item in (
        {"type": "message", "role": "user", "content": [{"text": "<environment_context>"}]},
        {"type": "reasoning", "summary": [{"text": "hm"}], "encrypted_content": "x"},
        {"type": "custom_tool_call", "name": "apply_patch", "input": "a patch", "call_id": "1"},
        {"type": "custom_tool_call_output", "output": "done", "call_id": "1"},
    ):
        codex.record(chat, "response_item", item)
    assert [
        (m["role"], m["text"], m["thinking"], m["tools"]) for m in world.json("show", chat)["messages"]
    ] == [
        ("user", "one", None, []),
        ("assistant", "", "hm", []),
        ("assistant", "", None, [{"name": "apply_patch", "input": "a patch", "output": ""}]),
        ("tool", "", None, [{"name": "", "input": "", "output": "done"}]),
    ]


def test_a_rollout_of_the_first_versions(world, codex):
    chat = codex.new_id()
    said = (("user", "<environment_context>"), ("user", "one"), ("assistant", "two"))
    items = ({"type": "message", "role": role, "content": [{"text": text}]} for role, text in said)
    append(codex.root / f"sessions/rollout-2025-05-07-{chat}.jsonl", {"id": chat}, *items)
    assert [world.chats()[chat][name] for name in ("title", "prompts", "damage")] == ["one", 1, None]


@pytest.mark.parametrize("respell", [lambda d: b"\n" + d, lambda d: d.replace(b"\n", b"\r\n\r\n")])
def test_ordinary_variations_read_the_same(world, codex, respell):
    parent = codex.chat("parent", "one", "two")
    fork = codex.chat("fork", "three", fork_of=parent)
    codex.say(parent, "not in the fork")
    for path in codex.paths.values():
        write(path, respell(path.read_bytes()))
    assert (world.texts(fork), world.chats()[fork]["damage"]) == (["one", "two", "three"], None)


def test_compressing_and_archiving_are_moves(world, codex):
    packed, archived = codex.chat("packed"), codex.chat("archived")
    world.snapshot()
    compress(codex.paths[packed])
    codex.archive(archived)
    assert world.changes() == {packed: "moved", archived: "moved"}
    assert world.texts(packed) == ["question packed", "answer packed"]


def test_a_compressed_rollout_that_is_ruined_is_put_back(world, codex):
    chat = codex.chat("c")
    packed = compress(codex.paths[chat])
    whole = world.state()
    world.snapshot()
    write(packed, b"not zstd")
    assert world.restore() == {chat: "restore"}
    assert {name: data for name, data in world.state().items() if ".damaged-" not in name} == whole


def test_a_revert_is_no_loss(world, codex):
    chat = codex.chat("c", "one", "two")
    end = codex.end_of(chat)
    codex.say(chat, "dropped", "too")
    world.snapshot()
    codex.revert(chat, end)
    codex.say(chat, "instead")
    assert (world.changes(), world.texts(chat)) == ({chat: "rewound"}, ["one", "two", "instead"])
    assert world.restore("--chat", chat) == {chat: "unchanged"}


def test_a_revert_in_the_legacy_layout(world):
    codex = CodexHome(world.home, "legacy")
    chat = codex.chat("c", "one", "two", "dropped", "too")
    world.snapshot()
    codex.record(chat, "event_msg", {"type": "thread_rolled_back", "num_turns": 1})
    codex.say(chat, "instead")
    assert (world.changes(), world.texts(chat)) == ({chat: "rewound"}, ["one", "two", "instead"])


def test_a_history_that_names_itself_ends(world, codex):
    chat = codex.chat("c", "one")
    path = codex.paths[chat]
    write(path, path.read_text().replace('"cwd"', f'"history_base": {{"thread_id": "{chat}"}}, "cwd"'))
    assert (world.texts(chat), bool(world.chats()[chat]["damage"])) == (["one"], True)


def test_an_unchanged_rollout_is_not_parsed_again(world, codex, monkeypatch, files_have_settled):
    codex.chat("still")
    busy = codex.chat("busy")
    world.snapshot()
    codex.say(busy, "more")
    opened = opened_files(monkeypatch)
    world.snapshot()
    assert {path[-42:] for path in opened if "rollout-" in path} == {f"{busy}.jsonl"}


@pytest.mark.parametrize("setting", ["variable", "file"])
def test_the_variables_that_move_the_home_and_the_databases(world, monkeypatch, setting):
    codex = CodexHome(world.home, root="moved", databases=world.home / "databases")
    chat = codex.chat("c")
    monkeypatch.delenv("CHATBAK_HOME")
    monkeypatch.setenv("CODEX_HOME", str(codex.root))
    if setting == "variable":
        monkeypatch.setenv("CODEX_SQLITE_HOME", str(codex.state.parent))
    else:
        write(codex.root / "config.toml", 'sqlite_home = "../databases"')
    world.snapshot()
    codex.delete(chat)
    Chatbak(world.repo, machine=replace(Machine.detect(), processes=list)).restore()
    assert codex.listed() == {chat}


@pytest.mark.parametrize(
    ("is_own", "exe", "args"),
    [
        (True, "/opt/vendor/x86_64-unknown-linux-musl/bin/codex", ["codex", "exec"]),
        (True, "C:\\Tools\\codex.exe", ["codex", "app-server", "--managed-daemon"]),
        (True, "/opt/homebrew/bin/codex-aarch64-apple-darwin", []),
        (False, "/h/.codex/packages/bin/codex", ["codex", "app-server", "daemon", "pid-update-loop"]),
        (False, "/usr/bin/codex-usage", ["codex-usage"]),
    ],
)
def test_its_processes(is_own, exe, args):
    assert APPS["codex"].program.is_own(Process(1, "x", exe, tuple(args))) is is_own
