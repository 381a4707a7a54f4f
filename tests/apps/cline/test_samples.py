"""Data written by the real Cline. The figures are those of each sample's SOURCES.md."""

import json
import shutil
import subprocess
import sys
from collections import Counter

from tests.support.cline import SdkHome, read
from tests.support.world import tree, write


def copy(source, target):
    for name, data in tree(source).items():
        write(target / name, data)


def test_a_session_from_clines_own_fixtures(world, shared):
    copy(shared / "samples/cline/sdk", world.home / ".cline/data")
    (chat,) = world.chats().values()
    assert (chat["id"], chat["project"]) == ("1784094124598_rruoq", "/Users/example/dev/cline")
    assert chat["title"].startswith("can you update @apps/examples/")
    assert chat["title"].endswith("(fork)")
    assert (chat["messages"], chat["prompts"], chat["relation"], chat["damage"]) == (32, 5, "fork", None)
    messages = world.json("show", chat["id"])["messages"]
    assert Counter(m["role"] for m in messages) == {"user": 5, "tool": 11, "assistant": 16}
    replies = [m for m in messages if m["role"] == "assistant"]
    assert (sum(len(m["tools"]) for m in replies), sum(bool(m["text"]) for m in replies)) == (11, 14)


def test_the_reference_example(world, shared, sdk):
    write(sdk.transcript("1_a"), (shared / "samples/cline/sdk/success.messages.json").read_bytes())
    messages = world.json("show", "1_a")["messages"]
    assert [(m["role"], len(m["tools"])) for m in messages] == [
        ("user", 0),
        ("assistant", 1),
        ("tool", 1),
        ("assistant", 0),
    ]


def test_a_home_of_the_cli(world, shared):
    copy(shared / "samples/cline-cli/home", world.home)
    expected = read(shared / "samples/cline-cli/expected.json")["chats"]
    world.snapshot()
    world.wipe()
    world.restore()
    assert set(world.chats()) == SdkHome(world.home).listed() == {chat["id"] for chat in expected}
    for chat in expected:
        shown = world.json("show", chat["id"])
        assert all(shown["chat"][name] == chat[name] for name in ("title", "project", "parent", "relation"))
        assert [m["text"] for m in shown["messages"] if m["role"] == "user"] == chat["user_prompts"]


def test_the_benchmarks_home(world, shared):
    shutil.rmtree(world.home)
    subprocess.run(
        [sys.executable, shared / "bench/make_home.py", "create", world.home, "--mb", "2"], check=True
    )
    truth = [c for c in json.loads((world.home / "truth.json").read_bytes())["chats"] if c["tool"] == "cline"]
    facts = ("id", "title", "project", "prompts")
    assert truth
    assert {tuple(map(c.get, facts)) for c in world.chats("--tool", "cline").values()} == {
        tuple(map(c.get, facts)) for c in truth
    }
