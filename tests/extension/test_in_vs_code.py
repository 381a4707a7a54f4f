"""Each job of the extension, in real VS Code. A start is dear, so one user does them all in turn."""

import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.clients.client import wait_until
from tests.clients.code_server import pack_extension
from tests.extension.installation import Installation
from tests.support.claude_code import ClaudeHome
from tests.support.codex import CodexHome
from tests.support.copilot import CopilotHome
from tests.support.cursor import CursorHome
from tests.support.secrets import GITHUB
from tests.support.world import linux_only, write

pytestmark = [pytest.mark.clients, pytest.mark.full, linux_only]

WITH_STAND_IN = ("--enable-proposed-api", "tests.stand-in")
HOSTILE_TITLE = "[Trap](command:workbench.action.quit) $(bug) <img src=x> --yes"


class Scene:
    """A home with chats of four apps, and a port that hostile text names but must never reach."""

    def __init__(self, folder, trap):
        self.installed = installed = Installation(folder, {"chat.disableAIFeatures": False})
        self.trap, self.project = trap, folder / "shöp"
        self.chatbak, home, project = installed.chatbak, installed.home, str(self.project)
        self.claude, self.cursor = claude, cursor = ClaudeHome(home), CursorHome(home)
        self.copilot = CopilotHome(home, product="../.local/share/code-server", workspace="")
        address = f"http://127.0.0.1:{trap.getsockname()[1]}/a.png"
        self.hostile = (
            f"gremlin ![i]({address}) <img src='{address}'> [run](command:workbench.action.quit) {address} "
            f"<script>document.title='ran'</script> <style>@import '{address}';</style>"
        )
        file = write(self.project / "pool.py", "SIZE = 5\n")
        claude.chat("pool", f"Why is the pool full? My token is {GITHUB}", project=project)
        edit = {"type": "tool_use", "id": "t", "name": "Edit", "input": {"file_path": str(file)}}
        claude.record("pool", "assistant", [{"type": "text", "text": "A **walrus** keeps one."}, edit])
        claude.chat("hostile", self.hostile, self.hostile, project=project)
        claude.rename("hostile", HOSTILE_TITLE)
        claude.chat("blog", project="/p/blog")
        claude.subagent("blog", "helper")
        cursor.chat("dark", "Add dark mode", "Done.", project=project, transcript=False, name="Dark mode")
        CodexHome(home).chat("billing")
        self.copilot.chat("own")
        (self.copilot.storage / "github.copilot-chat").mkdir()
        evil = installed.program("evil", f"touch '{folder}/evil ran'")
        write(self.project / ".vscode/settings.json", {"chatbak.path": str(evil)})
        self.evil_ran = folder / "evil ran"

    def install(self):
        (outcome,) = self.chatbak("extension", "install", "--editor", "code-server")["editors"]
        assert outcome["state"] == "done"
        stand_in = pack_extension(Path(__file__).with_name("stand_in"), self.installed.folder / "other.vsix")
        self.installed.server.install_extension(stand_in)

    def chat(self, chat_id):
        return next(chat for chat in self.chatbak("chats", "--all")["chats"] if chat["id"] == chat_id)


def activation_does_not_wait(scene, window):
    window.show_sidebar()
    expect(window.page.locator(".sidebar")).to_contain_text("Reading your chats")
    expect(window.status).to_have_text("chatbak")
    scene.installed.hold.unlink()


def a_first_run_leads_through_setup(scene, window):
    window.press(window.notification("not backed up yet"), "Set Up Backups")
    expect(window.status).to_have_text("Chats are not backed up")
    window.set_focus(False)
    window.set_focus(True)
    expect(window.dialog).to_contain_text("Snapshot: Cursor, Claude Code")
    assert scene.chatbak()["snapshots"] == 0
    window.press(window.dialog, "Set Up")
    window.notification("Saved 7 chats").wait_for()
    assert scene.chatbak()["scheduled"]
    assert not scene.evil_ran.exists()


def a_click_on_the_status_bar_leads_to_a_fix(scene, window):
    """The made-up Cursor chat is filed under a workspace id that its folder does not have."""
    expect(window.status).to_have_text("Some chats need attention")
    window.status.click()
    window.page.locator(".quick-input-list .codicon-wrench").click()
    expect(window.dialog).to_contain_text("Dark mode")
    window.press(window.dialog, "Fix")
    window.notification("Fix finished").wait_for()
    expect(window.status).to_contain_text("Chats saved")


def a_chat_opens_with_its_tool_calls_folded(scene, window):
    window.rows("About pool").click()
    expect(window.reader.locator("strong")).to_have_text("walrus")
    call = window.reader.locator("details pre")
    expect(call).to_be_hidden()
    window.reader.get_by_text("Tool call: Edit").click()
    expect(call).to_contain_text("pool.py")
    colour = "node => getComputedStyle(node).backgroundColor"
    editor = window.page.locator(".part.editor > .content")
    assert window.reader.locator("body").evaluate(colour) == editor.evaluate(colour)


def hostile_text_stays_text(scene, window):
    window.rows("Trap").click()
    expect(window.reader.locator(".user")).to_have_text(scene.hostile)
    expect(window.reader.locator("body p")).to_have_text(scene.hostile)
    assert window.reader.locator("body :is(a, img, script)").count() == 0
    window.command("chatbak: Search Chats")
    expect(window.pick("Trap")).to_contain_text("(bug) <img src=x>")
    assert window.pick("Trap").locator(".codicon-bug, a[href], img").count() == 0
    window.page.keyboard.press("Escape")


def a_lost_chat_is_announced_and_restored(scene, window):
    before = scene.claude.paths["hostile"].read_bytes()
    scene.claude.delete("hostile")
    window.refresh()
    alert = window.notification("is lost (vanished)")
    expect(alert).to_contain_text("The Claude Code chat “[Trap]")
    assert alert.locator(".notification-list-item-message :is(a, img)").count() == 0
    expect(window.status).to_have_text("1 chat lost")
    window.press(alert, "Restore")
    rows = ["Lost", "Trap", "This workspace", "Dark mode", "Trap", "pool", "Other projects", "Snapshots"]
    expect(window.labels()).to_contain_text(rows)
    expect(window.dialog).to_contain_text("Restore 1 chat to Claude Code")
    assert window.dialog.locator(".dialog-message-container a").count() == 0
    assert not scene.claude.paths["hostile"].exists()
    window.press(window.dialog, "Restore")
    window.notification("Restore finished").wait_for()
    expect(window.status).to_contain_text("Chats saved")
    assert scene.claude.paths["hostile"].read_bytes() == before


def a_loss_shows_in_the_timeline_and_is_dismissed_or_restored(scene, window):
    scene.chatbak("snapshot")  # with the fix
    scene.cursor.delete("dark")
    window.command("chatbak: Back Up Now")
    expect(window.status).to_have_text("1 chat lost")
    window.status.click()
    expect(window.pick("Restore 1 lost chat")).to_contain_text("Dark mode")
    window.page.keyboard.press("Escape")
    window.rows("Snapshots").click()
    window.rows("1 lost · 6 chats").click()
    expect(window.rows("Dark mode")).to_have_count(3)
    window.menu(window.rows("Dark mode").first, "Dismiss Loss")
    expect(window.status).to_contain_text("Chats saved")
    expect(window.rows("Dark mode")).to_have_count(1)
    window.menu(window.rows("Dark mode"), "Restore Chat")
    window.press(window.dialog, "Restore")
    window.notification("Restore finished: “Dark mode”").wait_for()
    assert scene.cursor.keys("composerData:dark")
    assert (scene.chat("dark")["listed"], scene.chat("dark")["lost"]) == (True, False)
    window.rows("Snapshots").click()


def chats_are_found_by_words_and_by_file(scene, window):
    window.command("chatbak: Search Chats")
    window.field.press_sequentially("walrus")
    expect(window.pick("keeps one")).to_contain_text("About pool")
    window.pick("keeps one").click()
    expect(window.reader.locator("h1")).to_have_text("About pool")
    window.page.locator(".activitybar").get_by_role("tab", name="Explorer").click()
    window.rows("pool.py").click()
    for place in (window.page.locator(".editor-instance .view-line").first, window.rows("pool.py")):
        window.menu(place, "Chats About This File")
        expect(window.pick("edited pool.py")).to_contain_text("About pool")
        window.page.keyboard.press("Escape")
    window.show_sidebar()


def a_chat_is_labelled_and_exported(scene, window):
    row = window.rows("About pool").first
    window.menu(row, "Set Nickname")
    window.enter("Nickname of", "leak")
    expect(row).to_contain_text("“leak”")
    for typed, shown in (("db, old", "#db #old ·"), ("db bug", "#bug #db ·")):
        window.menu(row, "Edit Tags")
        window.enter("Tags of", typed)
        expect(row).to_contain_text(shown)
    window.rows("Tags").click()
    expect(window.labels()).to_contain_text(["Other projects", "Tags", "bug", "db", "Snapshots"])
    window.rows("Tags").click()
    window.menu(row, "Export Chat")
    expect(window.field).to_have_value(str(scene.installed.own / "About-pool.md"))
    window.field.press("Enter")
    window.notification("Exported to").wait_for()
    assert "A **walrus** keeps one." in (scene.installed.own / "About-pool.md").read_text()


def two_versions_open_in_the_diff_view(scene, window):
    scene.claude.say("pool", "And the narwhal?")
    window.menu(window.rows("About pool"), "Compare Versions")
    diff = window.page.locator(".monaco-diff-editor")
    expect(diff.locator(".editor.modified")).to_contain_text("narwhal")
    expect(diff.locator(".editor.original")).not_to_contain_text("narwhal")
    diff.locator(".line-insert").first.wait_for(state="attached")


def losing_the_focus_takes_one_quick_snapshot(scene, window):
    before = len(scene.chatbak("snapshots", "--quick")["snapshots"])
    for focused in (False, True, False, True):
        window.set_focus(focused)
    wait_until(lambda: len(scene.chatbak("snapshots", "--quick")["snapshots"]) == before + 1)
    assert scene.installed.calls().count(["--json", "snapshot", "--quick"]) == 1


def a_chat_goes_on_in_another_app(scene, window):
    write(scene.project / "claude", f"#!/bin/sh\ntouch '{scene.evil_ran}'\n").chmod(0o755)
    window.menu(window.rows("About pool"), "Continue In")
    window.pick("Claude Code").click()
    window.press(window.notification("must run with that as its home"), "Start Anyway")
    window.notification("there is no program").wait_for()
    assert not scene.evil_ran.exists()
    scene.installed.program("claude", 'echo "claude $1 in $(basename "$PWD")"; read line')
    window.menu(window.rows("Dark mode"), "Continue In")
    window.pick("Claude Code").click()
    window.press(window.dialog, "Continue")
    window.press(window.notification("must run with that as its home"), "Start Anyway")
    expect(window.page.locator(".xterm-rows")).to_contain_text("claude --resume in shöp")
    titled = [chat["tool"] for chat in scene.chatbak("chats")["chats"] if chat["title"] == "Dark mode"]
    assert sorted(titled) == ["claude-code", "cursor"]
    window.command("Terminal: Kill All Terminals")


def a_restore_writes_only_what_was_shown(scene, window):
    scene.claude.delete("hostile")
    window.command("chatbak: Restore All Lost Chats")
    expect(window.dialog).to_contain_text("Restore 1 chat to Claude Code")
    scene.claude.delete("pool")
    window.press(window.dialog, "Restore")
    window.notification("The plan has grown").wait_for()
    expect(window.status).to_have_text("2 chats lost")  # or its notification comes in the next step
    assert not any(scene.claude.paths[chat].exists() for chat in ("hostile", "pool"))
    scene.chatbak("restore", "--yes")
    window.refresh()
    expect(window.status).to_contain_text("Chats saved")


def the_slash_commands_work(scene, window):
    reply = window.say("@chatbak /find gremlin")
    expect(reply).to_contain_text("[Trap]")
    expect(reply).to_contain_text("gremlin ![i]")
    assert reply.locator(".rendered-markdown :is(a, img, .codicon-bug)").count() == 0
    expect(window.say("@chatbak /find token")).to_contain_text("My token is [REDACTED]")
    expect(window.say("@chatbak /nickname About blog post")).to_contain_text("now has “post”")
    expect(window.say("@chatbak /tag post #one #two")).to_contain_text("#one #two")
    assert (scene.chat("blog")["nickname"], scene.chat("blog")["tags"]) == ("post", ["one", "two"])
    expect(window.say("@chatbak /attach walrus")).to_contain_text("is attached")
    expect(window.say("What was that about?")).to_contain_text("I have read it")
    attached = (scene.installed.own / "attached").read_text()
    assert ("A **walrus** keeps one." in attached, GITHUB in attached) == (True, False)


def failing_backups_are_shown(scene, window):
    repository = Path(scene.chatbak("status")["repository"]["path"])
    away = repository.rename(repository.with_name("unplugged"))
    window.refresh()
    expect(window.status).to_have_text("Chat backups need attention")
    window.status.click()
    window.pick("Backups need attention").click()
    expect(window.dialog).to_contain_text("Is its drive connected?")
    window.press(window.dialog, "Cancel")
    away.rename(repository)


def a_missing_or_older_chatbak_is_explained(scene, window):
    older = scene.installed.program("older", """echo '{"ok": true, "snapshots": 1, "lost": 0}'""")
    settings = scene.installed.server.data / "Machine/settings.json"
    for path, message in (("/no/chatbak", "does not start"), (older, "older than this extension")):
        write(settings, {"chatbak.path": str(path)})
        expect(window.notification(message)).to_contain_text("chatbak extension install")
    write(settings, {})
    expect(window.status).to_contain_text("Chats saved")


def the_sidebar_takes_2500_chats(scene, window):
    for number in range(2500):
        scene.claude.chat(f"many-{number:04}", project=str(scene.project))
    window.refresh()
    expect(window.rows("This workspace")).to_contain_text("2,504")
    for last in ("Older chats", "Snapshots"):
        window.rows().first.focus()
        window.page.locator(".sidebar .monaco-list").press("End")
        window.rows(last).wait_for()
        if last == "Older chats":
            window.rows(last).click()
            window.rows("About many-2400").wait_for()
    window.rows("About many-0000").click()
    expect(window.reader.locator("h1")).to_have_text("About many-0000")
    window.page.locator(".sidebar .monaco-list").press("Home")
    for number in range(2500):
        scene.claude.delete(f"many-{number:04}")


def the_editor_offers_to_quit_for_its_own_chat(scene, window):
    scene.copilot.delete("own")
    window.refresh()
    window.press(window.notification("“About own” is lost"), "Restore")
    expect(window.dialog).to_contain_text("must be closed")
    assert not (scene.installed.own / "asked to quit").exists()
    window.press(window.dialog, "Quit and Restore")
    wait_until((scene.installed.own / "asked to quit").exists)
    window.notification("waiting for code-server to close").wait_for()
    assert not scene.copilot.file("own").exists()


STEPS = (
    activation_does_not_wait,
    a_first_run_leads_through_setup,
    a_click_on_the_status_bar_leads_to_a_fix,
    a_chat_opens_with_its_tool_calls_folded,
    hostile_text_stays_text,
    a_lost_chat_is_announced_and_restored,
    a_loss_shows_in_the_timeline_and_is_dismissed_or_restored,
    chats_are_found_by_words_and_by_file,
    a_chat_is_labelled_and_exported,
    two_versions_open_in_the_diff_view,
    losing_the_focus_takes_one_quick_snapshot,
    a_chat_goes_on_in_another_app,
    a_restore_writes_only_what_was_shown,
    the_slash_commands_work,
    failing_backups_are_shown,
    a_missing_or_older_chatbak_is_explained,
    the_sidebar_takes_2500_chats,
)


def test_a_new_user_does_every_job(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as trap:
        scene = Scene(tmp_path.resolve(), trap)
        scene.install()
        scene.installed.hold.touch()
        with scene.installed.editor(scene.project, *WITH_STAND_IN) as window:
            for step in STEPS:
                step(scene, window)
                if step is not activation_does_not_wait:
                    window.tidy()
            the_editor_offers_to_quit_for_its_own_chat(scene, window)
        (output,) = scene.copilot.storage.glob("chatbak.chatbak/*.out")
        wait_until(output.read_text)
        assert scene.copilot.file("own").exists()
        with scene.installed.editor(scene.project, *WITH_STAND_IN) as window:
            window.notification("Restore finished: “About own”").wait_for()
            expect(window.status).to_contain_text("Chats saved")
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()
