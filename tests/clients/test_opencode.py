"""OpenCode 1, OpenCode 2 (fresh and upgraded) and Kilo 7, in what only they do."""

import shutil
from itertools import pairwise

import pytest

from tests.clients.sandbox import Sandbox
from tests.support.doctor import findings
from tests.support.world import in_place, overwrite, sql

pytestmark = pytest.mark.clients
soak = pytest.mark.soak
SNAPSHOT = ("snapshot", "--if-open", "live")
PROMPTS = ("Check the build [shell]", "Survey it [agent]", "Look at this [picture]")


def database(world, client):
    name = "kilo" if client.client == "Kilo" else "opencode"
    return world.home / f".local/share/{name}/{name}.db"


def ruin(path, name):
    """Overwrite the first page of a table or an index."""
    ((page,),) = sql(path, "SELECT rootpage FROM sqlite_schema WHERE name = ?", name)
    overwrite(path, (page - 1) * 4096, b"garbage" * 20)


def prompts_in(turns):
    """Kilo adds a description of the surroundings to each prompt."""
    return [text.partition("\n")[0] for role, text in turns if role == "user"]


def troubles(snapshot):
    return [warning for warning in snapshot["warnings"] if " is open " not in warning]


def assert_resumes(client, chat, prompts, beside=()):
    listed, turns = client.visit(("listed",), ("carry_on", chat))
    assert set(listed) == {chat, *beside}
    assert [text for text in prompts_in(turns) if text in prompts] == list(prompts)
    assert {f"Mock reply to: {text}" for text in prompts if "[" not in text} <= {text for _, text in turns}
    return turns


@pytest.fixture(params=["OpenCode2", *(pytest.param(name, marks=soak) for name in ("OpenCode", "Kilo"))])
def client(request, world, project):
    return Sandbox(request.param, world.home, project)


def test_a_deleted_chat_comes_back_with_its_subagent_and_picture(world, client, project):
    repo = str(world.repo)
    chat, snapshot, _, newer, refusal = client.visit(
        ("start", "First", *PROMPTS),
        ("chatbak", repo, *SNAPSHOT),
        ("delete", "First"),
        ("start", "Newer", "Something else"),
        ("chatbak", repo, "restore", "--yes"),
    )
    assert (troubles(snapshot), refusal["code"]) == ([], 12)
    saved = world.chats("--snapshot", "latest")
    (subagent,) = saved.keys() - {chat}
    assert (saved[chat]["title"], saved[chat]["project"], saved[chat]["prompts"]) == (
        "First",
        str(project),
        3,
    )
    assert (saved[chat]["damage"], saved[subagent]["parent"]) == (None, chat)
    assert "Mock reply after tool: Check the build [shell]" in world.texts(chat)
    assert [found["id"] for found in world.json("search", "Survey")["hits"]] == [chat]
    assert world.changes() == {chat: "vanished", subagent: "vanished", newer: "new"}

    state = world.state()
    world.restore()
    world.undo()
    assert world.state() == state

    assert world.restore("--chat", chat) == {chat: "restore", subagent: "restore"}
    turns = assert_resumes(client, chat, PROMPTS, beside=[newer])
    assert any("hello from the tool" in text for role, text in turns if role == "tool")
    assert (world.lost(), findings(world), world.chats("--snapshot", "now")[chat]["damage"]) == ({}, {}, None)


def test_the_upgrade_is_no_loss_and_a_snapshot_from_before_it_can_be_restored(world, opencode, opencode2):
    prompts = ("Check the build [shell]", "Read this [file]", "Look at this [picture]", "one")
    chat, other = opencode.visit(("start", "First", *prompts), ("start", "Other", "two"))
    assert world.snapshot()["warnings"] == []
    _, changes, _ = opencode2.visit(
        ("say", other, "three"), ("chatbak", str(world.repo), "diff", "latest"), ("delete", chat)
    )
    assert [(change["id"], change["change"]) for change in changes["changes"]] == [(other, "grown")]
    assert sql(database(world, opencode2), "SELECT count(*) FROM session") == [(2,)]
    assert world.lost() == {chat: "vanished"}

    assert world.restore() == {chat: "restore"}
    assert set(opencode2.listed()) == {chat, other}
    turns = assert_resumes(opencode2, chat, prompts, beside=[other])
    assert all(any(words in text for _, text in turns) for words in ("hello from the tool", "Some notes."))
    assert "three" in world.texts(other, "--snapshot", "now")
    assert (world.lost(), world.snapshot()["warnings"]) == ({}, [])


@soak
class TestAtLength:
    @pytest.fixture(params=["OpenCode", "OpenCode2", "upgraded", "Kilo"])
    def used(self, request, world, project):
        """A client, and its chat of two prompts. In an upgraded home, the first was said in version 1."""
        client = Sandbox(request.param.replace("upgraded", "OpenCode2"), world.home, project)
        first = Sandbox("OpenCode", world.home, project) if request.param == "upgraded" else client
        chat = first.say("one")
        client.say("two", chat)
        assert world.snapshot()["warnings"] == []
        return client, chat

    def test_a_wiped_home_and_an_exact_restore_by_the_command_line(self, world, used):
        client, chat = used
        snapshot = world.json("snapshots")["snapshots"][0]["id"]
        world.wipe()
        assert world.restore() == {chat: "restore"}
        assert client.listed() == [chat]
        assert client.resume(chat) == ["one", "two"]
        newer = client.say("newer")
        state = world.state()
        assert world.restore(snapshot, "--exact") == {chat: "restore", newer: "remove"}
        world.undo()
        assert in_place(world.state()) == state
        world.restore(snapshot, "--exact")
        assert client.resume(chat) == ["one", "two"]
        assert world.restore("--chat", newer) == {newer: "restore"}
        assert set(client.listed()) == {chat, newer}

    def test_a_corrupt_database(self, world, used):
        client, chat = used
        _, newer = client.visit(("say", chat, "three"), ("start", "Newer", "four"))
        path = database(world, client)
        ruin(path, "session_message_session_seq_idx" if client.client == "OpenCode2" else "part_session_idx")
        assert world.lost() == {chat: "damaged"}
        world.restore()
        assert sql(path, "PRAGMA integrity_check") == [("ok",)]
        assert_resumes(client, chat, ["one", "two", "three"], beside=[newer])
        assert world.lost() == {}

    def test_blanked_and_cut_text_comes_back_beside_later_turns(self, world, used):
        client, chat = used
        client.say("three", chat)
        table = "session_message" if client.client == "OpenCode2" else "part"
        for old, new in (('"text":"two"', '"text":""'), ("Mock reply to: one", "Mock re")):
            sql(database(world, client), f"UPDATE {table} SET data = replace(data, ?, ?)", old, new)
        assert world.lost() == {chat: "shrunk"}
        assert world.restore() == {chat: "repair"}
        assert_resumes(client, chat, ["one", "two", "three"])

    @pytest.mark.parametrize("name", ["OpenCode", "OpenCode2", "Kilo"])
    def test_ordinary_use_raises_no_alarm(self, world, project, name):
        client, snapshot = Sandbox(name, world.home, project), ("chatbak", str(world.repo), *SNAPSHOT)
        uses = [
            [("start", "It", "one", *(f"Print {n} [wide]" for n in range(3)))],
            [("halt", "It", "Stream [slow]")],
            [("go_on", "It")],
            [("halt", "It", "Retry [flaky]")],
            [("go_on", "It")],
            [("say", "It", "Again [busy]"), ("say", "It", "regretted")],
            [("revert", "It"), ("say", "It", "instead")],
            [("say", "It", f"Print {n} [wide]") for n in range(3, 10)],
            [("compact", "It")],
            [("say", "It", "after")],
        ]
        results = client.visit(*[step for steps in uses for step in (*steps, snapshot)])
        chat, snapshots = results[0], [result for result in results[1:] if result]
        assert [(each["code"], troubles(each)) for each in snapshots] == [(0, [])] * len(uses)
        ids = [each["id"] for each in snapshots]
        changes = [world.changes(before, after).get(chat) for before, after in pairwise(ids)]
        assert changes.pop(5) == "rewound"
        assert set(changes) <= {"grown", "rewound", None}
        assert (world.lost(), findings(world)) == ({}, {})
        texts = world.texts(chat)
        assert "regretted" not in texts
        assert any("Mock summary" in text for text in texts)
        assert "The first half of a reply that takes its time. The rest." in texts
        assert "Mock reply to: Again [busy]" in texts
        if name != "OpenCode2":  # which never prunes what it has stored
            query = "SELECT count(*) FROM part WHERE data ->> '$.state.time.compacted'"
            assert sql(database(world, client), query) != [(0,)]

    def test_version_1_into_a_fresh_home_of_version_2(self, world, opencode, opencode2):
        steps = [("start", "It", "Survey it [agent]", "one"), ("compact", "It"), ("say", "It", "two")]
        chat = opencode.visit(*steps)[0]
        world.snapshot()
        (world.folder / "old").mkdir()
        shutil.move(world.home / ".local", world.folder / "old")
        newer = opencode2.say("newer")
        assert world.restore()[chat] == "restore"
        assert set(opencode2.listed()) == {chat, newer}
        _, request = opencode2.visit(("carry_on", chat), ("last_request",))
        assert all(words in request for words in ("Mock summary", "Mock reply to: two"))
        assert world.lost() == {}

        # OpenCode's own upgrade of the same chat is no loss either.
        shutil.rmtree(world.home / ".local")
        shutil.move(world.folder / "old/.local", world.home)
        assert opencode2.listed() == [chat]
        assert world.changes() == {}

    def test_an_exact_restore_to_before_the_upgrade(self, world, opencode, opencode2):
        chat = opencode.say("one")
        snapshot = world.snapshot()["id"]
        newer = opencode2.say("newer")
        world.restore(snapshot, "--exact")
        assert world.restore(code=3) == {newer: "unavailable"}
        assert opencode2.listed() == [chat]
        assert world.restore() == {newer: "restore"}
        assert_resumes(opencode2, newer, ["newer"], beside=[chat])

    def test_a_database_that_is_corrupt_after_the_upgrade_and_was_saved_before(
        self, world, opencode, opencode2
    ):
        chat = opencode.say("one")
        world.snapshot()
        _, newer = opencode2.visit(("say", chat, "two"), ("start", "Newer", "three"))
        ruin(database(world, opencode2), "session_message_session_seq_idx")
        world.restore()
        assert_resumes(opencode2, chat, ["one", "two"], beside=[newer])
        assert (opencode2.say("four") in opencode2.listed(), world.lost()) == (True, {})

    def test_a_deleted_chat_that_was_resumed_by_its_id_gets_its_history_back(self, world, opencode2):
        chat = opencode2.say("one")
        world.snapshot()
        opencode2.delete(chat)
        opencode2.say("two", chat)
        state = world.state()
        assert world.restore() == {chat: "restore"}
        world.undo()
        assert world.state() == state
        world.restore()
        assert opencode2.resume(chat) == ["one", "two"]
