import hashlib
import shutil

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.model.stores import Root
from backup_tool.system.processes import Process
from backup_tool.system.times import DAY_MS, parse_instant
from tests.support.doctor import findings
from tests.support.gemini import PROJECT, THEN, GeminiHome, message
from tests.support.world import tree, write


@pytest.fixture
def gemini(world):
    return GeminiHome(world.home)


def last_used(home, chat):
    return parse_instant(home.head(home.file(chat))["lastUpdated"])


def test_edits_are_replayed_and_a_rewind_is_no_loss(world, gemini):
    chat = gemini.chat("c", "one", "two", "three", "four")
    world.snapshot()
    patch = {"updates": [{"id": "id of two", "content": [{"text": "2"}]}], "removeIds": ["id of six"]}
    gemini.log(chat, {"$rewindTo": "id of three"}, message("five"), message("six"), message("seven"))
    gemini.log(chat, {"$patch": patch | {"orderIds": ["id of seven", "id of five"]}})
    gemini.log(chat, message("one") | {"content": "1"})
    assert world.texts(chat)[1:] == ["1", "2", "seven", "five"]
    assert world.changes() == {chat: "rewound"}


@pytest.mark.parametrize(
    ("settings", "days"),
    [
        ("", 30),
        ('\ufeff{"url": "a://b", // why\r\n"general": {"sessionRetention": {"maxAge": "2w",}}}', 14),
        ('{"general": {"sessionRetention": {"maxAge": "36h"}}}', 2),
        ('{"general": {"sessionRetention": {"enabled": false}}}', None),
        ('{"general": {"sessionRetention": {"maxAge": "for ever"}}}', None),
    ],
)
def test_the_age_limit_is_that_of_the_settings(tmp_path, settings, days):
    write(tmp_path / "settings.json", settings)
    assert APPS["gemini"].cleanup.age_limit_days(Root("gemini", "data", tmp_path, "")) == days


@pytest.mark.parametrize(
    ("args", "is_own"),
    [
        (("node", "--max-old-space-size=9", "/usr/lib/node_modules/.bin/gemini"), True),
        (("node.exe", r"C:\npm\node_modules\@google\gemini-cli\bundle\gemini.js"), True),
        (("node", "server.js", "gemini"), False),
        (("/Applications/Gemini.app/Contents/MacOS/Gemini",), False),
    ],
)
def test_its_processes(args, is_own):
    assert APPS["gemini"].program.is_own(Process(1, "x", args[0], args)) is is_own


def test_a_chat_goes_to_the_folder_that_its_project_has_now(world, gemini):
    chat = gemini.chat("c")
    output = f"tool-outputs/session-{chat}/a.txt"
    write(gemini.folder / output, "long")
    world.snapshot()
    world.wipe()
    other, moved = (
        GeminiHome(world.home, project="/other/café shop"),
        GeminiHome(world.home, slug="caf-shop-1"),
    )
    stays = other.chat("other")
    write(gemini.root / "projects.json", {"projects": {PROJECT: "caf-shop-1"}})
    assert world.restore() == {chat: "restore"}
    assert (other.listed(), moved.listed(), (moved.folder / output).read_text()) == ({stays}, {chat}, "long")


@pytest.mark.slow
class TestMore:
    @pytest.mark.parametrize("suffix", [".jsonl", ".json"])
    @pytest.mark.parametrize("how", [(), ("latest", "--exact")])
    def test_an_expired_chat_comes_back_dated_today(self, world, clock, suffix, how):
        gemini = GeminiHome(world.home, suffix)
        chat = gemini.chat("c", used="2020-01-01T00:00:00Z")
        if suffix == ".jsonl":
            write(gemini.file(chat), gemini.file(chat).read_bytes() + b'{"id":"to')
        world.snapshot()
        gemini.delete(chat)
        assert world.json("diff", "latest")["changes"][0]["expired"] is True
        assert "marked as used today" in " ".join(world.json("restore", "--yes", *how)["notes"])
        assert abs(last_used(gemini, chat) - clock() * 1000) < DAY_MS
        assert parse_instant(world.chats()[chat]["updated"]) == parse_instant(THEN)

    def test_an_old_twin_that_would_take_the_log_with_it_is_dated_too(self, world, gemini, clock):
        old = GeminiHome(world.home, ".json")
        chat = old.chat("c", "one", "two", used="2020-01-01T00:00:00Z")
        gemini.chat("c", "one", "two", "three", "four", used="2999-01-01T00:00:00Z")
        world.snapshot()
        gemini.delete(chat)
        assert world.restore() == {chat: "restore"}
        assert last_used(old, chat) == last_used(gemini, chat) > clock() * 1000 - DAY_MS

    def test_a_folder_named_by_a_hash_finds_its_project(self, world, gemini):
        early = GeminiHome(world.home, slug=hashlib.sha256(PROJECT.encode()).hexdigest(), project=None)
        chat = early.chat("c")
        world.snapshot()
        shutil.rmtree(early.folder)
        newer = gemini.chat("newer")
        world.restore()
        assert gemini.listed() == {chat, newer}

    def test_a_bad_line_and_a_lost_header_are_mended(self, world, gemini):
        garbled, headless = gemini.chat("a"), gemini.chat("b")
        world.snapshot()
        write(gemini.file(garbled), gemini.file(garbled).read_bytes().replace(b'"Done."', b"\0"))
        write(gemini.file(headless), gemini.file(headless).read_bytes().partition(b"\n")[2])
        assert world.lost() == {garbled: "damaged", headless: "vanished"}
        world.restore()
        assert (gemini.listed(), world.lost()) == ({garbled, headless}, {})

    def test_mending_keeps_newer_messages(self, world, gemini):
        chat = gemini.chat("c")
        world.snapshot()
        write(gemini.file(chat), gemini.file(chat).read_bytes() + b"{torn\n")
        gemini.log(chat, message("newer"))
        assert world.restore() == {chat: "repair"}
        assert (world.texts(chat)[-1], world.lost()) == ("newer", {})

    def test_lines_of_an_unknown_kind_are_kept_beside_a_file_that_is_replaced(self, world, gemini):
        chat = gemini.chat("c", "one", "two", "three", "four")
        world.snapshot()
        gemini.log(gemini.chat("c", "one", "two"), {"$new": "only here"})
        assert world.restore() == {chat: "restore"}
        assert "only here" in next(gemini.folder.glob("chats/*.damaged-*")).read_text()

    def test_a_tools_result_is_shown_once(self, world, gemini):
        chat = gemini.chat("c")
        result = [{"functionResponse": {"id": "1", "name": "run", "response": {"output": "hello"}}}]
        call = {"id": "1", "name": "run", "args": {}, "result": result}
        gemini.log(chat, message("", "gemini") | {"toolCalls": [call]}, message("r") | {"content": result})
        tools = [call for shown in world.json("show", chat)["messages"] for call in shown["tools"]]
        assert tools == [{"name": "run", "input": "{}", "output": "hello"}]

    def test_mending_keeps_what_was_added_to_the_last_reply(self, world, gemini):
        chat = gemini.chat("c")
        world.snapshot()
        gemini.log(chat, message("Done.", "gemini") | {"content": "Done. And more."})
        write(gemini.file(chat), gemini.file(chat).read_bytes() + b"{torn\n")
        assert world.restore() == {chat: "repair"}
        assert (world.texts(chat)[-1], world.lost()) == ("Done. And more.", {})

    def test_a_log_is_not_mended_with_a_document(self, world, gemini):
        old = GeminiHome(world.home, ".json")
        chat = old.chat("c")
        world.snapshot()
        old.delete(chat)
        whole = gemini.file(gemini.chat("c")).read_bytes()
        write(gemini.file(chat), whole + b"{torn\n")
        assert world.restore("--chat", chat) == {chat: "repair"}
        assert gemini.file(chat).read_bytes().startswith(whole)

    def test_a_rewind_to_a_tools_result_keeps_what_came_before(self, world, gemini):
        chat = gemini.chat("c")
        result = [{"functionResponse": {"id": "1", "name": "run", "response": {"output": "hello"}}}]
        call = message("Running.", "gemini") | {"toolCalls": [{"id": "1", "name": "run", "result": result}]}
        gemini.log(chat, call, message("r") | {"content": result}, message("x"), {"$rewindTo": "id of r"})
        assert world.texts(chat)[1:] == ["c", "Done.", "Running."]

    @pytest.mark.parametrize("suffix", [".jsonl", ".json"])
    def test_a_relink_keeps_what_does_not_parse(self, world, suffix):
        gemini = GeminiHome(world.home, suffix)
        file = gemini.file(gemini.chat("c", "one", "two", "three", "four"))
        broken = write(file, file.read_bytes().replace(b'"three"', b"three")).read_bytes()
        world.run("relink", PROJECT, "/new", "--yes")
        assert broken in tree(gemini.root).values()

    @pytest.mark.parametrize("suffix", [".jsonl", ".json"])
    def test_a_relink_finishes_what_an_interrupted_one_began(self, world, suffix):
        old = GeminiHome(world.home, suffix)
        chat = old.chat("c", "one", "two")
        before = old.file(chat).read_bytes()
        world.run("relink", PROJECT, "/new", "--yes")
        write(old.file(chat), before)
        new = GeminiHome(world.home, suffix, "new", "/new")
        new.chat("c", "one", "two", "since", "then", used="2026-02-01T00:00:00Z")
        world.run("relink", PROJECT, "/new", "--yes")
        assert (old.listed(), new.listed(), world.texts(chat)[-1]) == (set(), {chat}, "then")

    def test_the_folder_is_marked_before_the_chat_is_written(self, world, gemini):
        chat = gemini.chat("c")
        world.snapshot()
        world.wipe()
        paths = [action["path"] for action in world.json("restore", "--dry-run")["actions"]]
        assert paths == [str(gemini.folder / ".project_root"), str(gemini.file(chat))]

    def test_a_copy_made_by_hand_is_dated_by_a_relink(self, world, gemini):
        new = GeminiHome(world.home, slug="new", project="/new")
        chat = gemini.chat("c")
        new.chat("c")
        world.run("relink", PROJECT, "/new", "--yes")
        assert (gemini.listed(), last_used(new, chat) > parse_instant(THEN)) == (set(), True)


@pytest.mark.slow
class TestFoldersNamedByAHash:
    """The client copies such a folder once, and never looks at it again."""

    @pytest.fixture
    def early(self, world):
        return GeminiHome(world.home, ".json", hashlib.sha256(PROJECT.encode()).hexdigest(), project=None)

    @pytest.fixture
    def gemini(self, world):
        return GeminiHome(world.home, ".json", "shop")

    def test_the_copy_there_does_not_hide_a_clean_up(self, world, early, gemini):
        chat = early.chat("c")
        gemini.chat("c")
        world.snapshot()
        gemini.delete(chat)
        assert world.changes() == {chat: "unlisted"}
        assert world.restore() == {chat: "relist"}
        assert (gemini.listed(), world.lost()) == ({chat}, {})

    def test_doctor_finds_there_what_the_clean_up_took(self, world, early, gemini):
        chat = early.chat("c", used="2020-01-01T00:00:00Z")
        write(gemini.folder / ".project_root", PROJECT)
        assert findings(world) == {"unlisted": {chat}}
        world.run("doctor", "--fix", "--yes")
        assert (gemini.listed(), world.chats()[chat]["listed"]) == ({chat}, True)
        assert last_used(gemini, chat) > parse_instant(THEN)

    def test_the_later_copy_is_the_one_that_comes_back_and_moves(self, world, early, gemini):
        chat = early.chat("c", "one", "two")
        gemini.chat("c", "one", "two", "three", "four")
        world.snapshot()
        world.wipe()
        world.restore()
        assert list(tree(gemini.root / "tmp")) == [
            "shop/.project_root",
            f"shop/chats/{gemini.file(chat).name}",
        ]
        early.chat("c", "one", "two")
        world.run("relink", PROJECT, "/new", "--yes")
        new = GeminiHome(world.home, ".json", "new", "/new")
        assert ("four" in new.file(chat).read_text(), world.chats()[chat]["project"]) == (True, "/new")
        assert world.json("relink", PROJECT, "/new", "--yes")["actions"] == []
