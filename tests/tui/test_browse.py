"""`chatbak browse`, through Textual's pilot on real homes and repositories, and plain `chatbak`."""

import asyncio
import functools
import shutil
import subprocess
import sys

import pytest
from textual import events

from backup_tool import Chatbak
from backup_tool.tui import pane
from backup_tool.tui.app import Browser
from backup_tool.tui.dialog import JobDialog
from backup_tool.tui.markdown import markdown_lines
from tests.cli.test_cli import HOSTILE
from tests.support.browser import answer, click, screen_text, see, settle, until
from tests.support.embedding_model import use_model
from tests.support.world import PROJECT, linux_only, write

slow = pytest.mark.slow


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **fixtures):
        asyncio.run(test(*args, **fixtures))

    return run


def browse(world, size=(80, 24)):
    def connect(progress):
        return Chatbak(world.repo, world.home, config=world.config, progress=progress)

    return Browser(connect).run_test(size=size, notifications=True)


async def close(pilot, report):
    await answer(pilot, report, "escape")
    await settle(pilot)


async def type_in(pilot, text):
    pilot.app.screen.query_one("Input").value = text
    await pilot.press("enter")
    await until(pilot, lambda: not pilot.app.screen.query(".dialog Input"))


async def label(pilot, key, text):
    await pilot.press(key)
    await type_in(pilot, text)
    await until(pilot, lambda: not isinstance(pilot.app.screen, JobDialog))
    await settle(pilot)


@pytest.fixture
def losses(world, cursor, claude):
    """Two of three chats are lost, and a second snapshot has seen it."""
    cursor.chat("pool", "Why is it full?", "The **semaphore** leaks.")
    cursor.chat("kept", project="/p/shop")
    claude.chat("theme")
    world.snapshot()
    cursor.delete("pool")
    claude.delete("theme")
    world.snapshot(code=None)


@in_a_loop
@slow
async def test_the_rescue_from_start_to_finish(world, cursor, claude, losses):
    before = world.state()
    async with browse(world) as pilot:
        await settle(pilot)
        shown = screen_text(pilot.app)
        assert "Backups work, but some chats need attention" in shown
        assert shown.index("About pool") < shown.index("▼ 2 lost") < shown.index("cursor 2, claude-code 1")
        await pilot.press("enter")
        await see(pilot, "The semaphore leaks.")
        await pilot.press("escape", "a", "r")
        await answer(pilot, "Restore 1 chat to Cursor:", "escape")
        await until(pilot, lambda: not isinstance(pilot.app.screen, JobDialog))
        assert world.state() == before

        await pilot.press("r")
        await answer(pilot, "Restore 1 chat to Cursor:", "y")
        await close(pilot, "2 chats put back")
        await see(pilot, "None. Every chat")
        assert "pool" in cursor.sidebar()
        assert claude.listed() == {"theme"}

        await pilot.press("u")
        await answer(pilot, "Undo what `restore` did", "y")
        await close(pilot, "undone")
        await see(pilot, "2 lost chats")
    assert world.lost().keys() == {"pool", "theme"}


@slow
@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
@in_a_loop
async def test_the_rescue_by_mouse(world, losses, size):
    async with browse(world, size) as pilot:
        await click(pilot, "About pool", times=2)
        await see(pilot, "semaphore")
        await click(pilot, "Back")
        await click(pilot, "[LOST: vanished] About theme", beside=-3)
        await click(pilot, "r Restore")
        await click(pilot, "Go ahead")
        await click(pilot, "Close")
        await see(pilot, "1 lost chat ")
        assert world.lost().keys() == {"pool"}
        await click(pilot, "Restore all")
        await click(pilot, "Go ahead")
        await click(pilot, "Close")
        await click(pilot, "2 Chats")
        await see(pilot, "3 chats")
    assert world.lost() == {}


@slow
@linux_only
@in_a_loop
async def test_it_waits_for_an_open_app(world, losses, start_cursor):
    editor = start_cursor()
    async with browse(world) as pilot:
        await settle(pilot)
        await pilot.press("R")
        await answer(pilot, "Cursor is open", "escape")
        await close(pilot, "Stopped")
        await pilot.press("R")
        await see(pilot, "Waiting")
        assert len(world.lost()) == 2
        editor.kill()
        editor.wait()
        await see(pilot, "Go ahead")
        assert "is open" not in screen_text(pilot.app)

        editor = start_cursor()  # while the plan is on screen
        await pilot.press("y")
        await answer(pilot, "Wait for it", "y")
        await see(pilot, "Waiting")
        editor.kill()
        editor.wait()
        await answer(pilot, "Go ahead", "y")
        await close(pilot, "2 chats put back")
    assert world.lost() == {}


@slow
@in_a_loop
async def test_every_tool_is_counted_on_a_small_screen(world, cursor, claude, codex):
    for home in (cursor, claude, codex):
        home.chat("c")
    cursor.cli_chat("d", "hi")
    world.snapshot()
    async with browse(world) as pilot:
        await settle(pilot)
        for tool in ("cursor", "cursor-cli", "claude-code", "codex"):
            assert screen_text(pilot.app).count(f"{tool} 1") == 2


@slow
@in_a_loop
async def test_with_no_repository(world, cursor):
    cursor.chat("hidden")
    cursor.unlist("hidden")
    async with browse(world) as pilot:
        await settle(pilot)
        for text in (
            "Nothing is backed up yet",
            "Take the first snapshot",
            "unlisted: cursor",
            "About hidden",
        ):
            assert text in screen_text(pilot.app)
        assert not world.repo.exists()
        await pilot.press("enter")
        await close(pilot, "1 chat saved")
        await see(pilot, "1 snapshot,")
        await click(pilot, "Fix these")
        await answer(pilot, "Go ahead", "y")
        await close(pilot, "Done.")
    assert "hidden" in cursor.sidebar()


@slow
@in_a_loop
async def test_grouping_by_project_across_apps_and_looser_hits(world, cursor, claude):
    cursor.chat("pool", "Why is it full?", "The semaphore leaks.", project="/p/shop")
    claude.chat("theme", "a dark semaphore", project="/p/shop")
    claude.chat("apart", project="/p/blog")
    async with browse(world) as pilot:
        await settle(pilot)
        await pilot.press("2", "g")
        await see(pilot, "Projects")
        await click(pilot, " shop")
        await see(pilot, "2 chats ")
        assert "About apart" not in screen_text(pilot.app)
        await pilot.press("slash", *"leaks", "space", *"sema")
        await see(pilot, "[looser: no leaks] a dark semaphore")
        assert screen_text(pilot.app).count("[looser") == 1


@slow
@in_a_loop
async def test_groups_search_labels_and_export(world, losses):
    async with browse(world) as pilot:
        await settle(pilot)
        await pilot.press("2")
        await click(pilot, " shop")
        await see(pilot, "1 chat ")
        assert "About pool" not in screen_text(pilot.app)
        await pilot.press("home", "slash", *"semaph")
        await see(pilot, "leaks")
        assert "About kept" not in screen_text(pilot.app)
        await pilot.press("enter")
        await label(pilot, "t", "db urgent")
        await label(pilot, "t", "-urgent")
        await label(pilot, "n", "leak")
        await see(pilot, "(leak) #db")
        await pilot.press("e")
        await type_in(pilot, str(world.folder / "one.md"))
        await close(pilot, "1 chat exported")
        write(world.folder / "one.md", "my notes")
        for key, report in (("escape", "0 chats exported"), ("y", "1 chat exported")):
            assert (world.folder / "one.md").read_text(encoding="utf-8") == "my notes"
            await pilot.press("e")
            await type_in(pilot, str(world.folder / "one.md"))
            await answer(pilot, "would be replaced", key)
            await close(pilot, report)
    assert "**semaphore**" in (world.folder / "one.md").read_text(encoding="utf-8")
    assert world.chats()["pool"]["tags"] == ["db"]


@slow
@in_a_loop
async def test_what_is_typed_right_after_the_slash_is_a_query(world, losses):
    async with browse(world) as pilot:
        await settle(pilot)
        pilot.app.notify("In the way")
        await pilot.press("R")
        await see(pilot, "Go ahead")
        assert "In the way" not in screen_text(pilot.app)
        await close(pilot, "Go ahead")
        for letter in "/quer/y":  # as one burst, whereas the pilot waits after each key
            pilot.app.post_message(events.Key("slash" if letter == "/" else letter, letter))
        await see(pilot, "quer/y")


@slow
@in_a_loop
async def test_versions_and_comparing(world, claude):
    claude.chat("c", "first", "reply")
    for texts in (["second", "reply"], ["third", "reply"], []):
        world.snapshot()
        claude.say("c", *texts)
    async with browse(world) as pilot:
        await settle(pilot)
        await pilot.press("tab", "down", "space", "end", "space", "c")
        await see(pilot, "grown")
        await pilot.press("enter")
        await see(pilot, "4 added, 2 the same")
        await pilot.press("2", "enter")
        await settle(pilot)
        await pilot.press("end")
        await see(pilot, "third")
        await pilot.press("v", "down")
        await see(pilot, "As saved")
        assert "third" not in screen_text(pilot.app)
        await pilot.press("c")
        await see(pilot, "2 added, 2 the same")


@slow
@in_a_loop
async def test_a_long_chat_is_laid_out_only_where_it_is_read(world, claude, monkeypatch):
    claude.chat("c", *(f"text {number}." for number in range(2999)))
    command = {"command": "x" * 200 + " folded"}
    claude.record("c", "assistant", [{"type": "tool_use", "id": "t", "name": "Bash", "input": command}])
    laid_out = []
    monkeypatch.setattr(pane, "markdown_lines", lambda *args: laid_out.append(args) or markdown_lines(*args))
    async with browse(world) as pilot:
        await settle(pilot)
        await pilot.press("2", "enter")
        await see(pilot, "text 0.")
        await pilot.press("pagedown", "end")
        await see(pilot, "message 3,000 of 3,000")
        assert "folded" not in screen_text(pilot.app)
        await click(pilot, "▸ Bash")
        await pilot.press("end")
        await see(pilot, "folded")
        await pilot.press("slash", *"1717")
        await see(pilot, "1 chat found")
        await pilot.press("enter", "enter")
        await see(pilot, "text 1718.")
    assert len(laid_out) < 100


@slow
@in_a_loop
async def test_chat_text_stays_text(world, claude, monkeypatch):
    opened = []
    monkeypatch.setattr(Browser, "open_url", lambda *args, **_: opened.append(args))
    claude.chat(
        "c", HOSTILE, "[press](https://example.com) <b>html</b> [@click=app.quit]x[/]", project=HOSTILE
    )
    claude.rename("c", HOSTILE)
    world.snapshot()
    claude.delete("c")
    async with browse(world, (160, 40)) as pilot:
        await settle(pilot)
        for keys, sign in (
            ([], "Timeline"),
            (["r"], "Go ahead"),
            (["escape"], "Timeline"),
            (["t"], "Tags to add"),
            (["escape", "2"], "All chats"),
            (["enter"], "press (https://example.com) <b>html</b> [@click=app.quit]x[/]"),
        ):
            await pilot.press(*keys)
            await see(pilot, sign)
            await see(pilot, "[bold red]markup[/]")
            assert not set("\x1b\x07\u202e\x9b\ud83d") & set(screen_text(pilot.app))
        await click(pilot, "press")
    assert opened == []


@in_a_loop
async def test_a_failure_is_shown_in_words(world):
    write(world.config, "not toml")
    async with browse(world) as pilot:
        await see(pilot, "Unknown.")
        assert "config.toml" in screen_text(pilot.app).replace(" ", "").replace("\n", "")


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("# Title\r\n\r\n- *a*\n- `b`", ["Title", "", "• a", "• b"]),
        ("```no-such-language\n\tx = 1\n\ny\n```", ["     x = 1", "", " y"]),
        ("| a | b |\n|-|-|\n| long | c |", ["a    │ b", "long │ c"]),
        ("&#27;[2J\n\n[note]: kept", ["\ufffd[2J", "", "[note]: kept"]),
    ],
)
def test_markdown(text, lines):
    assert [line.plain.rstrip() for line in markdown_lines(text, 40)] == lines


@slow
def test_the_first_screen_does_not_wait_for_the_engine():
    code = "import sys, backup_tool.tui.app; print({'apsw', 'backup_tool.api'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_browse_says_what_it_lacks(world, monkeypatch):
    assert "needs a terminal" in world.run("browse", code=2).err
    monkeypatch.setitem(sys.modules, "textual", None)
    assert '".[tui]"' in world.run("browse", code=1).err


@slow
def test_the_screenshot_script(tmp_path):
    subprocess.run([sys.executable, PROJECT / "scripts/screenshot.py", tmp_path / "out.svg"], check=True)
    picture = (tmp_path / "out.svg").read_text(encoding="utf-8").replace("&#160;", " ")
    assert "5 lost chats" in picture
    assert 'url("http' not in picture


def test_plain_chatbak_names_the_next_step(world, claude):
    def next_step():
        return " ".join(world.json()["next_step"]["command"])

    claude.chat("c")
    assert "Nothing is backed up yet.\nNext: `chatbak setup`" in world.run().out
    world.api().add_tags(["first"], ["c"])
    assert next_step() == "setup"
    world.snapshot()
    assert next_step() == "setup"
    claude.delete("c")
    assert "1 chat lost.\nNext: `chatbak restore`" in world.run().out
    shutil.rmtree(world.repo)
    assert "Is its drive connected?" in world.run().out
    assert next_step() == "status"


@slow
@in_a_loop
async def test_search_by_meaning(world, claude):
    use_model(world)
    claude.chat("bread", "My sourdough does not rise")
    async with browse(world) as pilot:
        await settle(pilot)
        await pilot.press("slash", *"baking")
        await see(pilot, "0 chats found")
        await pilot.press("ctrl+t")
        await see(pilot, "1 chat found by words and meaning")


@slow
@in_a_loop
async def test_going_on_in_another_app_leaves_the_browser_for_it(world, cursor, monkeypatch):
    monkeypatch.setenv("HOME", str(world.home))  # no app is started for another's home
    cursor.chat("c", project=str(world.folder))
    async with browse(world) as pilot:
        await settle(pilot)
        await pilot.press("2")
        await see(pilot, "About c")
        await pilot.press("o")
        await type_in(pilot, "zed")
        await close(pilot, "Start a new chat in Zed")
        await pilot.press("o")
        await type_in(pilot, "codex")
        await answer(pilot, "Start 1 chat in Codex", "y")
        await answer(pilot, "Quit and start it", "y")
        await until(pilot, lambda: pilot.app.return_code == 0)
    (new,) = world.chats("--tool", "codex")
    assert pilot.app.controller.to_start.resume == ("codex", "resume", new)
