import subprocess
from contextlib import closing
from pathlib import Path

import apsw
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backup_tool import Chatbak
from backup_tool.apps.claude_code.app import CLAUDE_CODE
from backup_tool.config import default_cache_path
from backup_tool.library.search.query import Query
from backup_tool.library.search.snippets import cut_snippet
from tests.contract.test_every_app import app  # noqa: F401 - a fixture
from tests.support.claude_code import ClaudeHome
from tests.support.secrets import GITHUB
from tests.support.windsurf import CascadeHome
from tests.support.world import COMMAND, sql, tree, write

TEXTS = {
    "dash": "the foo-bar flag",
    "cpp": "is C++ faster than F#?",
    "c": "plain C, then bar and foo",
    "camel": "call getUserName() and parseHTTPResponse on GitHub",
    "snake": "set max_retry_count=3",
    "accent": "Crème brûlée in Łódź, Straße, Ελλάδα",
    "apart": "cafe\u0301 au lait",
    "chinese": "数据库连接池满了",
    "japanese": "ログイン画面のバグをReactで直して",
    "signs": 'a lone " quote => here 🍣',
    "operators": "this AND that NEAR nothing",
}
FINDS = {
    "dash": ["foo-bar", '"foo bar"', "FLAG", "fla"],
    "cpp": ["C++", "c++ faster", "F#"],
    "camel": ["getUserName", "getusername", "UserName", "user", "response", "http", '"on github"'],
    "snake": ["retry", "max_retry", "retry_count=3"],
    "accent": ["creme brulee", "CRÈME", "lodz", "strasse", "ελλαδα"],
    "apart": ["café", "cafe"],
    "chinese": ["连接", "连接池", "池", "数据库 满"],
    "japanese": ["ログイン", "バグ", "画面", "ﾊﾞｸﾞ", "react"],
    "signs": ['"', "=>", "🍣", 'lone "'],
    "operators": ["this AND", "NEAR(nothing"],
}


def caches():
    return b"".join(tree(default_cache_path()).values())


def marked(hit):
    return [text for text, is_match in hit.snippet.pieces() if is_match]


def test_what_people_type_finds_the_chat_and_marks_the_place(world, claude):
    for name, text in TEXTS.items():
        claude.chat(name, text, title=False)
    chatbak = world.api()
    for name, queries in FINDS.items():
        for query in queries:
            hits = chatbak.search(query, roles=["user"])
            assert [hit.entry.chat.id for hit in hits] == [name], query
            assert marked(hits[0]), query
    for query, expected in {
        "creme": "Crème",
        "cafe": "cafe\u0301",
        "username": "UserName",
        "バグ": "バグ",
    }.items():
        assert marked(chatbak.search(query)[0]) == [expected]
    for query in ("接连", "ハク", '"fla"', '"username httpresponse"', ""):
        assert chatbak.search(query) == [], query
    assert not world.repo.exists()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.text(st.characters() | st.sampled_from("\"'*^:-+#(){} \0\ud800aZ池")))
@pytest.mark.slow
def test_any_text_is_a_valid_query(text):
    query = Query(text)
    with closing(apsw.Connection(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE t USING fts5(words, hidden)")
        for term in (*query.terms, *query.runs):
            assert not term.expression or not database.execute("SELECT * FROM t(?)", [term.expression]).get
    snippet = cut_snippet(query, text)
    assert "".join(piece for piece, _ in snippet.pieces()) == snippet.text


@pytest.mark.slow
def test_a_phrase_from_a_deleted_chat_of_each_app_is_found_and_exported(world, app):  # noqa: F811
    gone = app.chat("gone", "Where is the purple teapot?", "Behind the naïve 日本 door.")
    app.chat("stays", "one", "two")
    world.snapshot()
    app.delete(gone)
    files = tree(world.home)
    if isinstance(app, CascadeHome):  # only its title is not encrypted
        assert [hit["id"] for hit in world.json("search", "gone")["hits"]] == [gone]
        (chat,) = world.json("export", gone, "--to", world.folder / "out")["chats"]
        assert "encrypted" in Path(chat["path"]).read_text(encoding="utf-8")
        return
    has_turns = getattr(app, "has_turns", True)
    (hit,) = world.json("search", '"naive 日本 door"')["hits"]
    role = "assistant" if has_turns else "system"
    assert (hit["tool"], hit["id"], hit["lost"], hit["role"]) == (app.tool, gone, True, role)
    for form in ("markdown", "json", "text", "html"):
        chats = world.json("export", gone, "--format", form, "--to", world.folder / "out")["chats"]
        (chat,) = (chat for chat in chats if not chat["remnant"])  # what is left on disk is exported too
        assert "Where is the purple teapot?" in Path(chat["path"]).read_text(encoding="utf-8")
    assert world.json("stats")["total"]["prompts"] == 2 * has_turns
    assert (world.json("stats")["warnings"], tree(world.home)) == ([], files)


def test_ranking_and_the_speaker(world, claude):
    claude.chat("scattered", "hello", "the pool was cold and the connection was slow")
    claude.chat("together", "hello", "the connection pool was cold and the was slow")
    for number in range(4):
        claude.chat(f"other{number}")
    hits = world.json("search", "connection", "pool")["hits"]
    assert [(h["id"], h["role"], h["message"]) for h in hits] == [
        ("together", "assistant", 2),
        ("scattered", "assistant", 2),
    ]
    assert "Assistant: the connection pool" in world.run("search", "connection pool").out


def test_a_chat_that_often_has_a_word_comes_first(world, claude):
    claude.chat("often", "x", "done", "x", "done", "x", "done")
    claude.chat("once", "x", "done", "x", "Done")
    hits = world.json("search", "done")["hits"]
    assert [(hit["id"], hit["matches"], hit["message"]) for hit in hits] == [("often", 3, 2), ("once", 2, 2)]
    claude.chat("apart", "done", "done", project="/p/other")
    hits = world.json("search", "done", "--project", "api", "--role", "assistant", "--since", "2026-01-01")[
        "hits"
    ]
    assert [(hit["id"], hit["matches"]) for hit in hits] == [("often", 3), ("once", 2)]
    assert [hit["message"] for hit in world.json("search", "Done", "--case-sensitive")["hits"]] == [4]


def test_a_snippet_is_the_part_around_the_match(world, claude):
    claude.chat("c", "é " * 50_000 + "the needle\nis here " + "z " * 5000)
    (hit,) = world.api().search("needle")
    assert (marked(hit), "the needle is here" in hit.snippet.text) == (["needle"], True)
    assert len(hit.snippet.text) < 210


def test_filters(world, claude, cursor, find, monkeypatch):
    claude.chat("here", "Walrus", "fine", project=str(world.folder))
    claude.clock += 90 * 86_400
    claude.say("here", "much later")
    claude.chat("later", "what", "a walrus")
    cursor.chat("gone", "walrus")
    world.snapshot()
    cursor.delete("gone")
    world.run("tag", "add", "later", "zoo")
    world.run("nickname", "here", "tusker")
    monkeypatch.chdir(world.folder)
    assert find("walrus", tools=["cursor"]) == find("walrus", lost=True) == ["gone"]
    assert find("walrus", projects=["."]) == find("Walrus", case_sensitive=True) == find("tusker") == ["here"]
    assert find("walrus", tags=["Zoo"]) == find("walrus", roles=["assistant"]) == find("zoo") == ["later"]
    assert find("walrus", tools="claude-code", since="2026-07-01") == ["later"]
    assert find("walrus", tools="claude-code", until="2026/07/01") == ["here"]
    assert (find('"about later"'), set(find("api"))) == (["later"], {"later", "gone"})
    assert "not a date" in world.run("search", "x", "--since", "soon", code=2).err


def test_tool_output_is_searched_on_request(world, claude, find):
    claude.chat("c", "run it")
    claude.record("c", "assistant", [{"type": "tool_use", "name": "Bash", "input": {"command": "a\nzebra"}}])
    claude.record("c", "user", [{"type": "tool_result", "content": "\x1b[1;31mokapi\x1b[0m"}])
    claude.record("c", "assistant", [{"type": "thinking", "thinking": "lemur"}])
    assert (find("okapi"), find("lemur")) == ([], ["c"])
    assert find("okapi", tool_output=True) == find("zebra", roles=["tool"]) == ["c"]
    assert find("okapi") == []
    assert "\nokapi\n" in world.run("show", "c").out


def test_only_what_changed_is_read_again(world, claude, find, files_have_settled, monkeypatch):
    claude.chat("a", "apple", "pear")
    claude.chat("b", "banana")
    assert find("apple") == ["a"]
    read, messages = [], CLAUDE_CODE.reader.messages
    monkeypatch.setattr(
        CLAUDE_CODE.reader, "messages", lambda view, chat: read.append(chat.id) or messages(view, chat)
    )
    opened, open_file = set(), Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.add(path) or open_file(path, *a, **k))
    assert (find("banana"), opened & set(claude.paths.values())) == (["b"], set())
    claude.say("a", "cherry")
    opened.clear()
    assert (find("cherry"), read, opened & set(claude.paths.values())) == (["a"], ["a"], {claude.paths["a"]})
    claude.paths["a"].write_text(claude.paths["a"].read_text().replace("pear", "quince"))
    claude.delete("b")
    assert (find("pear"), find("quince"), find("banana")) == ([], ["a"], [])


def test_a_database_is_not_opened_for_each_chat(world, cursor, find, monkeypatch):
    for number in range(6):
        cursor.chat(f"c{number}", "walrus")
    world.chats()
    opened, now = [], [0.0]

    def slowly(connection):
        opened.append(connection.filename)
        now[0] += 0.1

    monkeypatch.setattr(apsw, "connection_hooks", [slowly])
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    assert len(find("walrus")) == 6
    assert sum("globalStorage" in path for path in opened) == 2  # to list the chats, and to read them


def test_both_halves_of_a_chat_that_went_on_differently_are_found(world, claude):
    claude.chat("c", "one", "two")
    earlier = claude.paths["c"].read_bytes()
    claude.say("c", "saved words")
    world.snapshot()
    claude.paths["c"].write_bytes(earlier)
    claude.say("c", "newer words", after=2)
    assert "chatbak show c\n" in world.run("search", "saved").out
    assert "chatbak show c --snapshot now" in world.run("search", "newer").out
    assert len(world.json("search", "words")["hits"]) == 1


def test_a_forgotten_chat_leaves_the_index(world, claude, find):
    claude.chat("gone", "xylophone")
    claude.chat("stays", "trombone")
    world.snapshot()
    claude.delete("gone")
    world.snapshot()
    world.run("dismiss", "gone")
    world.chats("--all", "--preview")
    assert (find("xylophone"), list(world.chats())) == (["gone"], ["stays"])
    assert b"xylophone" in caches()
    world.run("forget", "gone", "--yes")
    assert (b"xylophone" in caches(), b"About gone" in caches(), b"trombone" in caches()) == (
        False,
        False,
        True,
    )
    assert find("xylophone") == []
    world.run("prune", "--keep-last", "1")
    assert (find("xylophone"), find("trombone")) == ([], ["stays"])


def test_a_chat_deleted_before_any_snapshot_leaves_the_caches(world, claude, find):
    claude.chat("gone", "xylophone")
    claude.chat("stays")
    assert (world.chats("--preview")["gone"]["preview"], find("xylophone")) == ("xylophone", ["gone"])
    claude.delete("gone")
    assert (find("xylophone"), b"xylophone" in caches()) == ([], False)


def test_the_chats_of_another_host_are_found(world, claude):
    (other := world.folder / "laptop").mkdir()
    laptop = ClaudeHome(other)
    laptop.chat("lost-there", "heron")
    laptop.chat("kept-there", "heron")
    world.snapshot("--home", other)
    laptop.delete("lost-there")
    world.snapshot("--home", other)
    claude.chat("own")
    world.snapshot()
    assert {hit["id"]: hit["lost"] for hit in world.json("search", "heron")["hits"]} == {
        "lost-there": False,
        "kept-there": False,
    }
    assert (world.texts("lost-there"), list(world.chats())) == (["heron"], ["own"])


def test_a_cache_that_is_damaged_newer_or_out_of_reach(world, claude, find):
    claude.chat("c", "walrus")
    find("walrus")
    for path in default_cache_path().rglob("*.sqlite"):
        path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"x"))
    assert find("walrus") == ["c"]
    for path in default_cache_path().rglob("*.sqlite"):
        sql(path, "PRAGMA user_version = 7; DROP TABLE IF EXISTS passages")
    assert find("walrus") == ["c"]
    assert Chatbak(world.repo, world.home, cache=write(world.folder / "a file", "")).search("walrus")


def test_a_chat_that_cannot_be_read_costs_only_itself(world, claude, find, monkeypatch):
    claude.chat("bad", "walrus")
    claude.chat("good", "walrus")
    messages = CLAUDE_CODE.reader.messages
    with monkeypatch.context() as patch:
        patch.setattr(
            CLAUDE_CODE.reader, "messages", lambda view, chat: messages(view, {"good": chat}[chat.id])
        )
        result = world.json("search", "walrus")
        assert world.json("export", "--to", world.folder / "out", code=3)["failed"] == ["claude-code:bad"]
    assert ([hit["id"] for hit in result["hits"]], "bad is skipped" in result["warnings"][0]) == (
        ["good"],
        True,
    )
    assert set(find("walrus")) == {"bad", "good"}


@pytest.mark.slow
def test_several_processes_can_build_the_index_at_once(world, claude):
    for number in range(200):
        claude.chat(f"c{number}", "walrus")
    children = [
        subprocess.Popen([*COMMAND, "search", "walrus", "--json"], stdout=subprocess.PIPE) for _ in range(4)
    ]
    assert [child.communicate()[0].count(b'"matches": 1,') for child in children] == [200] * 4


def test_similar_chats_and_suggested_tags(world, claude):
    claude.chat("a", "Why does the postgres vacuum block my migration?", "Autovacuum holds a lock.")
    claude.chat("b", "postgres migration hangs", "A vacuum holds the lock.")
    claude.chat("c", "Why does my flexbox overflow?", "Set a width for the migration banner.")
    claude.chat("d", "bake bread", "Use flour.")
    similar = world.json("similar", "a")["chats"]
    assert ([chat["id"] for chat in similar], "postgres" in similar[0]["words"]) == (["b", "c"], True)
    world.run("tag", "add", "b", "database")
    (chat,) = world.json("tag", "suggest", "a")["chats"]
    assert (chat["suggested"][0], "postgres" in chat["suggested"], chat["tags"]) == ("database", True, [])


def test_a_suggested_tag_keeps_its_accents(world, claude):
    claude.chat("a", "Größe Größe", title=False)
    assert world.json("tag", "suggest", "a")["chats"][0]["suggested"] == ["größe"]


def test_a_query_may_look_like_an_option(world, claude):
    claude.chat("c", "commit with --no-verify -qux")
    for words in (["--no-verify"], ["-qux", "--role=user"], ["--limit", "1", "commit"]):
        assert [hit["id"] for hit in world.json("search", *words)["hits"]] == ["c"]
    assert "needs a value" in world.run("search", "x", "--tag", code=2).err


@pytest.mark.slow
def test_what_the_editors_chat_shows_can_be_redacted(world, claude):
    claude.chat("c", f"My token is {GITHUB}", "ok", title=False)
    for command in (["search", "token"], ["show", "c", "--max-messages=0"]):
        assert GITHUB[:12] in world.run(*command, "--json").out
        assert GITHUB[:12] not in world.run(*command, "--json", "--redact").out
