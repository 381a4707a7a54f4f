import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from backup_tool.tui.markdown import markdown_lines
from tests.cli.test_cli import HOSTILE, on_a_terminal
from tests.support.installed import installed
from tests.support.world import linux_only, tree, write

FORMATS = ("markdown", "json", "text", "html")
KEY = "sk-ant-" + "a1B2" * 10


@pytest.fixture
def full(claude):
    claude.chat("c", "the prompt")
    claude.record("c", "assistant", [{"type": "thinking", "thinking": "the thought"}])
    claude.record("c", "assistant", [{"type": "tool_use", "name": "Bash", "input": {"command": "the call"}}])
    claude.record("c", "user", [{"type": "tool_result", "content": "the result"}])
    claude.record("c", "assistant", [{"type": "text", "text": "the reply"}])


def parts(text):
    return re.findall(r"the (prompt|thought|call|result|reply)", text)


@pytest.mark.parametrize("form", FORMATS)
def test_each_format_keeps_everything_and_says_what_was_cut(world, full, form):
    assert parts(world.run("show", "c", "--format", form).out) == [
        "prompt",
        "thought",
        "call",
        "result",
        "reply",
    ]
    trimmed = world.run("show", "c", "--format", form, "--no-tools", "--no-thinking").out
    assert parts(trimmed) == ["prompt", "reply"]
    assert (
        '"tool_calls": 1' if form == "json" else "Left out: 1 tool call, 1 tool result, 1 thought."
    ) in trimmed


def test_limits_and_the_resume_command(world, full):
    out = world.run("show", "c", "--max-messages", "1", "--max-length", "3").out
    assert "the [… 7 more characters]" in out
    assert "Left out: 4 messages, 7 characters." in out
    assert "Resume: claude --resume c  (in /p/api)" in out


def test_one_chat_a_project_or_everything(world, claude):
    for name, project in (("a", "/p/shop"), ("b", "/p/shop"), ("c", "/p/blog")):
        claude.chat(name, project=project)
    world.run("export", "a", "--to", file := world.folder / "a.json")
    assert json.loads(file.read_bytes())["messages"][0]["text"] == "question a"
    world.run("export", "--to", file, code=2)
    world.run("export", "--project", "shop", "--to", world.folder / "shop")
    assert [name[-3:] for name in tree(world.folder / "shop")] == [".md", ".md"]
    for _ in range(2):
        result = world.json("export", "--format", "html", "--to", world.folder / "all")
    links = re.findall(r'href="\./([^"]+)"', Path(result["contents"]).read_text(encoding="utf-8"))
    assert (len(links), {*links, "chats.html"}) == (3, set(tree(world.folder / "all")))


def test_an_export_replaces_nothing_unasked(world, claude):
    claude.chat("a", "the only copy")
    claude.chat("b")
    out = world.folder / "out"
    mine = write(out / "chats.html", "my own page")
    assert world.json("export", "--format", "html", "--to", out, code=3)["kept"] == [str(mine)]
    assert "--overwrite" in world.run("export", "a", "--to", mine, code=1).err
    assert mine.read_text() == "my own page"
    mine.unlink()
    world.run("export", "--format", "html", "--to", out)
    claude.paths["a"].write_text(claude.paths["a"].read_text().replace("only", "other"))
    claude.chat("c")
    result = world.json("export", "--format", "html", "--to", out, code=3)
    (kept,) = map(Path, result["kept"])
    assert (b"the only copy" in kept.read_bytes(), mine.read_bytes().count(b"href")) == (True, 3)
    world.run("export", "--format", "html", "--to", out, "--overwrite")
    assert (b"the other copy" in kept.read_bytes(), len(tree(out))) == (True, 4)


def test_a_chat_that_was_cut_short_and_went_on_is_exported_in_both_versions(world, claude):
    claude.chat("c", "one", "two")
    earlier = claude.paths["c"].read_bytes()
    claude.say("c", "saved words")
    world.snapshot()
    claude.paths["c"].write_bytes(earlier)
    assert world.json("show", "c")["warnings"] == []
    claude.say("c", "newer words", after=2)
    world.run("export", "--to", out := world.folder / "out")
    assert {re.search(rb"(\w+) words", data)[1] for data in tree(out).values()} == {b"saved", b"newer"}
    for command in (["show", "c"], ["export", "c", "--to", out / "c.md"]):
        assert "newer messages on disk" in world.run(*command).err


def test_the_prompts_of_a_chat_that_is_gone_for_good_can_be_exported(world, claude):
    claude.chat("other")
    write(claude.root / "history.jsonl", {"display": "my prompt", "sessionId": "gone", "timestamp": 1.78e12})
    world.run("export", "gone", "--to", file := world.folder / "gone.md")
    assert "my prompt" in file.read_text(encoding="utf-8")
    world.snapshot()
    assert "no snapshot nonsense" in world.run("show", "gone", "--snapshot", "nonsense", code=1).err


@pytest.mark.parametrize(
    "text", ["| a | b |\n|-|-|\n| `x | y` | okapi |", "> " * 30 + "okapi", "```12:15:src/okapi.py\nx\n```"]
)
def test_rendering_drops_no_words(world, claude, text):
    claude.chat("c", "question", text)
    assert "okapi" in re.sub("<[^>]*>", "", world.run("show", "c", "--format", "html").out)
    assert "okapi" in "".join(line.plain for line in markdown_lines(text, 100))


def test_a_title_cannot_choose_a_path(world, cursor):
    titles = ("../../x", "/etc/x", "C:\\x", "CON", "..", "日" * 300, "same", "SAME")
    for number, title in enumerate(titles):
        cursor.chat(f"../{number}", name=title, transcript=False)
    paths = [Path(chat["path"]) for chat in world.json("export", "--to", world.folder / "out")["chats"]]
    assert ({path.parent for path in paths}, len({path.name.lower() for path in paths})) == (
        {world.folder / "out"},
        8,
    )
    assert all(re.fullmatch(r"[\d-]+cursor-[\w-]+\.md", path.name) for path in paths)


def test_chat_text_stays_text(world, claude):
    claude.chat("c", HOSTILE, HOSTILE, title=False, project="/p/\x1b[31m\nx")
    claude.chat("d", HOSTILE, title=False)
    world.snapshot()
    claude.delete("c")
    commands = ["search markup", "similar d", "stats", "tag suggest", "chats --preview", "diff --chat c"]
    for command in (*commands, *(f"show c --format {form}" for form in FORMATS)):
        out = world.run(*command.split()).out
        assert "[bold red]markup[/]" in out, command
        assert out.replace("\n", "").isprintable(), command


@pytest.mark.parametrize(
    "text",
    [
        *("<script>x</script>", "a <img src=//x>", "![a](//x)", "```py\nnever closed", "<!-- a", "[a]: //x"),
        "> " * 30 + "<img src=//x>",
    ],
)
def test_markdown_holds_no_live_markup(world, claude, text):
    claude.chat("c", text, "`<b>` is **bold**", title=False)
    markdown = world.run("show", "c", "--format", "markdown").out
    html = MarkdownIt().render(markdown)
    assert set(re.findall(r"<([^/\s>]+)", html)) == {"h1", "h2", "ul", "li", "pre", "code", "p", "strong"}
    assert (text in markdown, "<code>&lt;b&gt;</code> is <strong>bold</strong>" in html) == (True, True)


def test_no_piece_of_a_key_is_left_in_a_redacted_export(world, claude):
    claude.chat("whole", KEY, title=False)
    claude.chat("cut", "w " * 40 + KEY, title=False)
    claude.record("cut", "user", [{"type": "tool_result", "content": KEY}])
    result = world.json(
        "export", "--redact", "--max-length", "20", "--format", "html", "--to", world.folder / "out"
    )
    assert (result["cut"]["secrets"], "a1b2" in repr([result, tree(world.folder / "out")]).lower()) == (
        3,
        False,
    )


@pytest.mark.parametrize("marked", ["\x1b[1m%s\x1b[0m", "\x1b[01;31m\x1b[K%s\x1b[m\x1b[K"])
def test_a_key_whose_start_is_coloured_is_masked(world, claude, marked):
    claude.chat("c")
    claude.record("c", "user", [{"type": "tool_result", "content": marked % KEY[:7] + KEY[7:]}])
    assert world.json("export", "--to", world.folder / "c.md")["cut"]["secrets"] == 1
    assert "a1B2" not in (world.folder / "c.md").read_text()


def test_an_export_says_that_it_left_possible_secrets(world, claude):
    claude.chat("c", f"{KEY} and DB_PASS=hunter2")
    assert "--redact masks possible ones" in world.run("export", "--to", world.folder / "c.md").out
    assert "hunter2" in (world.folder / "c.md").read_text()
    assert "possible" not in world.run("export", "--redact", "--to", world.folder / "all.md").out


def test_which_messages_differ(world, claude):
    claude.chat("c", "same", "before", "dropped")
    world.snapshot()
    kept = claude.paths["c"].read_text().replace("before", "after").splitlines(keepends=True)[:-1]
    claude.paths["c"].write_text("".join(kept))
    claude.say("c", "new", after=2)
    world.snapshot()
    result = world.json("diff", "--chat", "c", "--check", code=4)
    assert [(m["change"], m["number"], m["text"]) for m in result["messages"]] == [
        ("removed", 3, "dropped"),
        ("changed", 2, "after"),
        ("added", 3, "new"),
    ]
    assert "- Assistant: before\n+ Assistant: after" in world.run("diff", "--chat", "c").out
    assert world.json("diff", "latest", "--chat", "c")["unchanged"] == 3
    assert [entry.snapshot is None for entry in world.api().versions("c")] == [False, True]


def test_a_snapshot_that_skipped_a_chat_has_not_lost_its_messages(world, claude, codex):
    claude.chat("c", "one", "two")
    codex.chat("other")
    world.snapshot()
    world.snapshot("--tool", "codex")
    assert "did not cover" in world.run("diff", "--chat", "c", "--check", code=1).err
    claude.say("c", "three")
    assert [m["text"] for m in world.json("diff", "latest", "--chat", "c")["messages"]] == ["three"]


@linux_only
@pytest.mark.slow
def test_a_terminal_gets_a_pager_highlights_and_a_bar(world, full):
    pager = write(world.folder / "pager", "#!/bin/sh\nsed 's/^/paged:/'\n")
    pager.chmod(0o755)
    assert "paged:the prompt" in on_a_terminal("show", "c", PAGER=str(pager))[1]
    assert "paged:" not in on_a_terminal("show", "c", "--no-pager", PAGER=str(pager))[1]
    first, second = (on_a_terminal("search", "reply")[1] for _ in range(2))
    assert ("Indexing chats" in first, "Indexing chats" in second, "\x1b[1mreply" in second) == (
        True,
        False,
        True,
    )


@pytest.fixture
def server():
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}", asked
        http.shutdown()


@linux_only
@pytest.mark.slow
def test_in_chromium_the_page_runs_nothing_and_fetches_nothing(world, claude, server):
    url, asked = server
    mark = "document.documentElement.dataset.ran=1"
    attack = (
        f"</title></pre></div><script>{mark}</script><img src='{url}/img' onerror='{mark}'>"
        f"<script src='{url}/script'></script><link rel=stylesheet href='{url}/style'>"
        f"<iframe src='{url}/frame'></iframe><svg onload='{mark}'></svg>\n\n![x]({url}/markdown) "
        f"[x](javascript:{mark}) <{url}/link>\n\n```\"><img src='{url}/fence'>\nx\n```\n\n**bold**"
    )
    claude.chat("c", attack, attack, title=False, project=attack, folder="p")
    blocks = [{"type": "thinking", "thinking": attack}, {"type": "tool_use", "name": attack, "input": attack}]
    claude.record("c", "assistant", blocks)
    claude.record("c", "user", [{"type": "tool_result", "content": attack}])
    world.run("export", "c", "--to", page := world.folder / "chat.html")

    def opened(path):
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        flags += "--disable-component-update --disable-sync --virtual-time-budget=2000 --dump-dom"
        command = [installed("chromium"), *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
        command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        command += [f"--user-data-dir={world.folder / 'browser'}", path.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout

    without_policy = re.sub("<meta http-equiv[^>]*>", "", page.read_text(encoding="utf-8"))
    for path in (page, write(world.folder / "no-policy.html", without_policy)):
        dom = opened(path)
        assert ("data-ran" in dom, asked) == (False, [])
        assert ("<strong>bold</strong>" in dom, f"&lt;script&gt;{mark}" in dom) == (True, True)
    # The same text, unescaped, shows that this test would notice.
    assert "data-ran" in opened(write(world.folder / "raw.html", attack))
    assert {"/img", "/script"} <= set(asked)


def test_the_last_messages_can_be_shown_and_exported(world, claude):
    claude.chat("c", "one", "two", "three", "four")
    claude.record("c", "assistant", [{"type": "tool_use", "name": "Bash", "input": {}}])
    shown = world.json("show", "c", "--last", "2", "--no-tools")
    assert ([m["text"] for m in shown["messages"]], shown["cut"]["messages"]) == (["three", "four"], 2)
    assert (len(world.texts("c", "--last", "99")), world.texts("c", "--last", "0")) == (5, [])
    world.run("export", "c", "--last", "2", "--to", file := world.folder / "c.txt")
    assert ("four" in file.read_text(), "three" in file.read_text()) == (True, False)
    world.run("show", "c", "--last", "1", "--max-messages", "1", code=2)
