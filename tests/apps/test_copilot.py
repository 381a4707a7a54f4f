import json
import os
import shutil

import pytest

from backup_tool.apps.copilot.chat_index import MOST_ENTRIES
from tests.support.copilot import KEY, START, CopilotHome, request
from tests.support.doctor import cure, findings, folder_id
from tests.support.editor import get_state, put_state, uri_of
from tests.support.world import linux_only, mostly_slow, overwrite, sql, write


@pytest.fixture
def code(world):
    return CopilotHome(world.home)


def test_the_change_log_is_replayed(world, code):
    code.chat("c", "one", "Dropped.")
    link = {"kind": "inlineReference", "inlineReference": {"path": "/work/a.py"}}
    tool = {"kind": "toolInvocationSerialized", "toolId": "run"}
    tool["toolSpecificData"] = {"commandLine": {"original": "ls"}}
    reply = ["requests", 0, "response"]
    code.log(
        "c",
        {"kind": 2, "k": reply, "i": 0, "v": ["See ", link, {"kind": "new"}]},
        {"kind": 2, "k": reply, "v": [{"value": "?"}, {"kind": "thinking", "value": "Hm"}, tool]},
        {"kind": 1, "k": [*reply, 3, "value"], "v": " now \ud83d"},
        {"kind": 2, "k": ["pendingRequests"]},
        {"kind": 3, "k": ["requests", 0, "modelId"]},
    )
    shown = world.json("show", "c")
    _, answer = shown["messages"]
    assert (answer["text"], answer["thinking"], answer["model"]) == ("See `a.py` now \ufffd", "Hm", None)
    assert answer["tools"] == [{"name": "run", "input": "ls", "output": ""}]
    assert (shown["chat"]["project"], shown["chat"]["damage"]) == ("/work/my shöp", None)


def test_case_24_files_copied_to_a_new_workspace_are_unlisted(world, code):
    chats = {code.chat("a"), code.chat("b")}
    world.snapshot()
    clone = CopilotHome(world.home, workspace="b2")
    shutil.copytree(code.folder, clone.folder)
    assert world.changes() == dict.fromkeys(chats, "unlisted")
    assert world.restore() == dict.fromkeys(chats, "relist")
    assert clone.listed() == code.listed() == chats
    assert world.lost() == {}


@pytest.mark.parametrize("bad", mostly_slow([{"sessionId": "x", "title": 5, "lastMessageDate": START}, None]))
def test_one_bad_entry_hides_all_and_is_mended(world, code, bad):
    chats = {code.chat("a"), code.chat("b")}
    world.snapshot()
    external = {"sessionId": "cloud:/1", "title": "Remote", "lastMessageDate": 1, "isExternal": True}
    code.set_entries(code.entries() | {"x": bad, "cloud:/1": external})
    broken = world.state()
    assert world.changes() == dict.fromkeys(chats, "unlisted")
    assert world.restore() == dict.fromkeys(chats, "relist")
    assert (code.listed(), code.entries()["cloud:/1"]) == (chats, external)
    world.undo()
    assert world.state() == broken


@pytest.mark.parametrize(
    "change", mostly_slow([{"initialLocation": None}, {"isEmpty": True}, {"isExternal": True}])
)
def test_an_entry_that_the_history_passes_over_is_mended(world, change):
    """chatbak 0.1.0 wrote entries without `initialLocation`."""
    code = CopilotHome(world.home, workspace=None)
    code.chat("c"), code.chat("sound")
    entries = code.entries()
    changed = {name: value for name, value in (entries["c"] | change).items() if value is not None}
    code.set_entries(entries | {"c": changed})

    def is_as_it_was():
        assert code.entries() == entries

    cure(world, {"unlisted": {"c"}}, is_as_it_was)


def without_first_line(code):
    """The first line holds a request, to whose reply a later line adds."""
    code.chat("c")
    state = {"sessionId": "c", "requests": [request("one", "Begun")]}
    write(code.file("c"), "")
    code.log("c", {"kind": 0, "v": state})
    code.log("c", {"kind": 2, "k": ["requests", 0, "response"], "v": [{"value": " and ended."}]})
    code.say("c", "two")
    return lambda: write(code.file("c"), code.file("c").read_bytes().partition(b"\n")[2])


@pytest.mark.slow
class TestMore:
    def test_a_log_without_its_first_line_is_shown_and_rebuilt(self, world):
        code = CopilotHome(world.home, workspace=None)
        without_first_line(code)()
        code.log("c", {"kind": 1, "k": ["requests", 1, "response", 0, "value"], "v": "Done again."})
        left = ["", " and ended.", "two", "Done again."]
        assert world.texts("c") == left

        def is_whole():
            (line,) = map(json.loads, code.file("c").read_bytes().splitlines())
            assert (line["kind"], line["v"]["sessionId"], world.texts("c")) == (0, "c", left)

        cure(world, {"corrupt": {"c"}}, is_whole)

    def test_a_saved_first_line_returns_and_newer_messages_stay(self, world, code):
        lose_it = without_first_line(code)
        world.snapshot()
        code.say("c", "three")
        whole = code.file("c").read_bytes()
        lose_it()
        assert world.lost() == {"c": "damaged"}
        world.restore()
        assert (code.file("c").read_bytes(), world.chats().keys()) == (whole, {"c"})

    def test_edits_tool_results_and_unknown_items_are_shown(self, world, code):
        code.chat("c")
        edit = {"kind": "textEditGroup", "uri": {"path": "/a.py"}, "edits": [[{"text": "retries = 3"}], []]}
        output = [{"type": "embed", "isText": True, "value": "A teapot"}, {"type": "embed", "value": "iVBOR"}]
        tool = {"kind": "toolInvocationSerialized", "toolId": "mcp_find", "pastTenseMessage": "Ran find"}
        tool["resultDetails"] = {"input": '{"query": "pots"}', "output": output}
        new = {"kind": "plan", "content": {"value": "First the kettle"}}
        code.log("c", {"kind": 2, "k": ["requests", 0, "response"], "v": [edit, tool, new]})
        _, reply, unknown = world.json("show", "c")["messages"]
        assert reply["tools"] == [
            {"name": "edit", "input": "/a.py\nretries = 3", "output": ""},
            {"name": "mcp_find", "input": '{"query": "pots"}', "output": "A teapot"},
        ]
        assert unknown["text"] == "[plan] First the kettle"
        for word in ("retries", "kettle"):
            assert [hit["id"] for hit in world.json("search", word, "--tool-output")["hits"]] == ["c"]

    def test_an_entry_whose_file_is_gone_is_a_finding(self, world, code):
        code.chat("gone"), code.chat("deleted"), code.chat("stays")
        code.file("gone").unlink()
        code.delete("deleted")
        assert findings(world, "--kind", "already-lost") == {"already-lost": {"gone"}}

    def test_the_captured_requests(self, world, code, shared):
        write(code.folder / "c.json", (shared / "samples/copilot/export-two-requests.json").read_bytes())
        messages = world.json("show", "c")["messages"]
        assert [(m["role"], len(m["tools"])) for m in messages] == [
            ("user", 0),
            ("assistant", 2),
            ("user", 0),
            ("assistant", 0),
        ]
        assert messages[0]["text"].startswith("I want to create a Repo Organizer")
        assert "making changes. Now let me also" in messages[1]["text"]

    def test_compacting_converting_and_retrying_lose_nothing(self, world, code):
        CopilotHome(world.home, suffix=".json").chat("converted")
        code.chat("compacted"), code.chat("retried", "one", "two", "three", "four")
        world.snapshot()
        code.chat("converted")
        state = {"customTitle": "About compacted", "requests": [request("compacted", "Done.")]}
        write(code.file("compacted"), json.dumps({"kind": 0, "v": state}) + "\n")
        code.say("retried", "again", i=1)
        assert world.changes() == {"retried": "rewound"}

    def test_a_trimmed_chat_is_relisted_with_a_warning(self, world, code):
        code.chat("old")
        entry = {"title": "Newer", "lastMessageDate": START + 1}
        code.set_entries({str(n): entry | {"sessionId": str(n)} for n in range(MOST_ENTRIES)})
        assert world.chats()["old"]["listed"] is False
        world.snapshot()
        assert "drop out again" in world.run("restore", "--yes", "--chat", "old").out
        assert code.entries()["old"] == {
            "sessionId": "old",
            "title": "About old",
            "lastMessageDate": START,
            "isEmpty": False,
            "initialLocation": "panel",
        }

    def test_a_chat_goes_to_the_workspace_that_its_folder_has_now(self, world, code):
        code.chat("c")
        world.snapshot()
        code.delete("c")
        os.utime(code.storage / "workspace.json", (1, 1))
        clone = CopilotHome(world.home, workspace="b2")
        CopilotHome(world.home, workspace="c3", uri="file:///other")
        put_state(clone.database, "other", "{}")
        assert "cannot" not in world.run("restore", "--yes").out
        assert (clone.listed(), code.listed(), world.lost()) == ({"c"}, set(), {})

    @pytest.mark.parametrize("goes_on", [False, True])
    def test_a_torn_line_is_cut_and_newer_messages_stay(self, world, code, goes_on):
        code.chat("c")
        world.snapshot()
        if goes_on:
            code.say("c", "more")
        whole = code.file("c").read_bytes()
        write(code.file("c"), whole + b'{"kind":2,"k":["requ')
        assert world.changes() == {"c": "damaged"}
        assert world.restore() == {"c": "repair"}
        assert code.file("c").read_bytes() == whole
        assert len(list(code.folder.glob("c.jsonl.damaged-*"))) == 1

    def test_a_chat_that_went_on_differently_can_be_overwritten(self, world, code):
        code.chat("c", "one", "two", "three", "four")
        world.snapshot()
        code.chat("c", "one", "two", "other", "way")
        assert world.restore("--overwrite") == {"c": "restore"}
        assert world.texts("c")[2] == "three"

    def test_an_empty_log_does_not_hide_the_json_that_is_put_back(self, world, code):
        CopilotHome(world.home, suffix=".json").chat("c")
        world.snapshot()
        write(code.file("c"), "")
        assert world.restore() == {"c": "restore"}
        assert (code.file("c").exists(), world.lost()) == (False, {})

    @pytest.mark.parametrize("index", ["{cut", "corrupt file"])
    def test_a_broken_index_is_written_anew(self, world, code, index):
        code.chat("c")
        world.snapshot()
        code.delete("c")
        put_state(code.database, KEY, index)
        if index == "corrupt file":
            overwrite(code.database, 0, b"garbage" * 10)
        world.restore()
        assert code.listed() == {"c"}

    @pytest.mark.parametrize(("key", "value"), [(KEY, {"version": 2}), ("interactive.sessions", [{}])])
    def test_an_index_that_must_not_be_written_is_not(self, world, code, key, value):
        code.chat("c")
        world.snapshot()
        code.delete("c")
        sql(code.database, "DELETE FROM ItemTable")
        put_state(code.database, key, value)
        world.restore(code=None)
        assert code.file("c").exists()
        assert "entries" not in get_state(code.database, KEY)

    @pytest.mark.parametrize(
        ("last", "action"), [(("three", "four", "five", "six"), "restore"), (("other", "way"), "copy")]
    )
    def test_newer_work_in_a_json_that_an_empty_log_hides_stays(self, world, code, last, action):
        earlier = CopilotHome(world.home, suffix=".json")
        earlier.chat("c", "one", "two", "three", "four")
        world.snapshot()
        newer = earlier.file(earlier.chat("c", "one", "two", *last)).read_bytes()
        write(code.file("c"), "")
        assert world.restore(code=None) == {"c": action}
        assert (earlier.file("c").read_bytes(), code.file("c").exists()) == (newer, action == "copy")

    def test_mending_keeps_what_was_added_to_the_last_reply(self, world, code):
        code.chat("c")
        world.snapshot()
        code.log("c", {"kind": 2, "k": ["requests", 0, "response"], "v": [{"value": " And more."}]})
        write(code.file("c"), code.file("c").read_bytes() + b'{"kind":2,"k":["requ')
        assert world.restore() == {"c": "repair"}
        assert world.texts("c") == ["c", "Done. And more."]

    @pytest.mark.parametrize("wiped", [False, True])
    def test_two_versions_in_two_workspaces_of_one_folder_stay_apart(self, world, code, wiped):
        clone = CopilotHome(world.home, workspace="b2")
        code.chat("c", "one", "two", "this", "way"), clone.chat("c", "one", "two", "that", "way")
        files = [home.file("c").read_bytes() for home in (code, clone)]
        world.snapshot()
        shutil.rmtree(code.storage)
        if wiped:
            clone.delete("c")
        assert world.restore("--overwrite") == {"c": "restore"}
        assert [home.file("c").read_bytes() for home in (code, clone)] == files

    def test_a_log_that_is_put_back_does_not_hide_another_version_in_the_new_workspace(self, world, code):
        code.chat("c", "one", "two", "this", "way")
        world.snapshot()
        shutil.rmtree(code.storage)
        clone = CopilotHome(world.home, workspace="b2", suffix=".json")
        clone.chat("c", "one", "two", "that", "way")
        assert world.restore() == {"c": "copy"}
        assert world.texts("c", "--snapshot", "now")[2] == "that"

    @linux_only
    def test_a_log_that_moves_does_not_hide_another_version(self, world, code):
        (project := world.home / "new").mkdir()
        code.chat("c", "one", "two", "this", "way")
        new = CopilotHome(world.home, workspace=folder_id(project), suffix=".json", uri=uri_of(project))
        new.chat("c", "one", "two", "that", "way")
        world.run("relink", "/work/my shöp", project, "--yes", code=3)
        assert {"this", "that"} < set(world.texts("c"))

    def test_a_change_with_an_empty_path_damages_only_its_chat(self, world, code):
        code.chat("a"), code.chat("b")
        code.log("a", {"kind": 1, "k": [], "v": 1})
        assert {i: bool(chat["damage"]) for i, chat in world.chats().items()} == {"a": True, "b": False}
