"""Drives VS Code's own chat, in code-server. An extension stands in for Copilot, which needs an account."""

import json
import re
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

from tests.clients.client import PATIENCE_FOR_A_LIST, PORT, Client, wait_until
from tests.clients.code_server import CodeServer, browser, pack_extension
from tests.support.copilot import KEY
from tests.support.doctor import folder_id, uri_of
from tests.support.editor import get_state, put_state
from tests.support.world import write

SETTINGS = {
    "chat.disableAIFeatures": False,
    "git.enabled": False,
    "tests.modelUrl": f"http://127.0.0.1:{PORT}/v1/chat/completions",
}
# Reads a key of the workspace's state or, given a value, makes that key the only one.
WORKSPACE_STATE = """async ([key, value]) => {
  const result = request => new Promise(resolve => request.onsuccess = () => resolve(request.result));
  const found = (await indexedDB.databases()).find(({name}) => /^vscode-web-state-db-(?!global)/.test(name));
  if (!found) return null;
  const database = await result(indexedDB.open(found.name));
  const table = database.transaction('ItemTable', 'readwrite').objectStore('ItemTable');
  if (value) { table.clear(); table.put(value, key); }
  const stored = await result(table.get(key));
  database.close();
  return stored;
}"""


class InBrowser(Client):
    """code-server as its users have it: the chats are in the home, and their list is in the browser."""

    def __init__(self, *args):
        super().__init__(*args)
        self.own = self.home.with_name("beside the home")
        self.data, self.folder = self.home / ".local/share/code-server", self.where["cwd"]

    @contextmanager
    def started(self):
        self.own.mkdir(exist_ok=True)
        env = self.where["env"] | {"HOME": str(self.own)}
        server = CodeServer(env, self.data, SETTINGS)
        if not (self.data / "extensions").exists():
            source = Path(__file__).with_name("stand_in_copilot")
            server.install_extension(pack_extension(source, self.own / "stand-in.vsix"))
        with (
            server.serving("--enable-proposed-api", "tests.stand-in") as address,
            browser(self.own / "browser", env) as context,
        ):
            self.storage_page = context.pages[0]
            self.storage_page.goto(f"{address}/healthz")  # a page that shares the editor's storage
            self.before_start()
            self.page = context.new_page()
            self.page.goto(f"{address}/?folder={uri_of(self.folder).removeprefix('file://')}")
            try:
                self.page.get_by_text("Stand-in ready").wait_for()
                yield self
            finally:
                self.page.screenshot(path=self.own / "last.png")
            self.page.close()
            self.after_exit()

    def before_start(self):
        pass

    def after_exit(self):
        pass

    def hold(self, *prompts):
        for prompt in prompts:
            self._send(prompt)
        self._new_chat()
        wait_until(lambda: prompts[0] in self._ids_by_title())
        chat = self._ids_by_title()[prompts[0]]
        self._await_saving(chat, prompts[-1])
        return chat

    def carry_on(self, chat, prompt):
        self._row_of(chat).click()
        self.page.get_by_text("Mock reply").last.wait_for()
        self._send(prompt)
        self._new_chat()
        self._await_saving(chat, prompt)
        return self.model.turns_before(prompt)

    def delete(self, chat):
        row = self._row_of(chat)
        row.hover()
        row.locator(".codicon-trash").click()
        self.page.locator(".monaco-dialog-box .monaco-button", has_text="Delete").click()
        wait_until(lambda: chat not in self._entries())
        self.page.keyboard.press("Escape")

    def delete_titled(self, title):
        self.delete(self._ids_by_title()[title])

    def shows(self, chats):
        titles = self._open_history(chats.values())
        self.page.keyboard.press("Escape")
        return [chat for chat, title in chats.items() if title in titles]

    def import_chat(self, chat, path):
        self._command("Chat: Import Chat...")
        field = self.page.locator(".quick-input-box input")
        wait_until(lambda: field.input_value().startswith("/"))
        row = self._rows().filter(has_text=Path(path).name).first

        def is_imported():
            if field.is_visible():  # again and again, as the dialog can go back to its own folder
                field.fill(path)
                self.page.wait_for_timeout(2000)
                if row.is_visible():
                    self.page.keyboard.press("Enter")
            self.page.wait_for_timeout(2000)
            return self.page.get_by_text("Mock reply").last.is_visible()

        wait_until(is_imported)
        self._command("View: Close All Editors")
        wait_until(lambda: chat in self._entries())

    def _entries(self):
        return json.loads(self.storage_page.evaluate(WORKSPACE_STATE, [KEY, None]) or "{}").get("entries", {})

    def _ids_by_title(self):
        return {entry["title"]: chat for chat, entry in self._entries().items()}

    def _await_saving(self, chat, prompt):
        """VS Code writes a chat when it is closed, and its own state some seconds later."""
        wait_until(lambda: self._entries().get(chat, {}).get("lastMessageDate", 0) >= self.sent_at)
        (log,) = self.data.glob(f"User/workspaceStorage/*/chatSessions/{chat}.jsonl")
        wait_until(lambda: f": {prompt}" in log.read_text(encoding="utf-8"))

    def _focus(self):
        self.page.locator(".interactive-input-editor .monaco-editor").last.click()

    def _new_chat(self):
        """Each step ends with this, so that the next finds an empty chat."""
        self._focus()
        self.page.keyboard.press("Control+n")
        self.page.locator(".chat-welcome-view").first.wait_for()

    def _send(self, prompt):
        self._focus()
        self.sent_at = time.time() * 1000
        self.page.keyboard.insert_text(prompt)
        self.page.locator(".chat-execute-toolbar .action-item:not(.disabled) .codicon-arrow-up").last.click()
        self.page.get_by_text(re.compile(f"Mock reply .*: {re.escape(prompt)}")).last.wait_for()
        self.page.locator(".chat-response-loading").wait_for(state="detached")

    def _rows(self):
        return self.page.locator(".quick-input-list .monaco-list-row")

    def _command(self, name):
        self.page.keyboard.press("F1")
        self.page.locator(".quick-input-box input").fill(f">{name}")
        self._rows().filter(has_text=name).first.click()

    def _open_history(self, awaited):
        """Return the titles in the picker. It lags behind a start or an import, and does not refresh."""
        deadline = time.monotonic() + PATIENCE_FOR_A_LIST
        while True:
            self._command("Open Agent Session...")
            self.page.get_by_placeholder("Search agent sessions").wait_for()
            self.page.wait_for_timeout(1000)
            titles = self._rows().locator(".label-name").all_inner_texts()
            if {*awaited} <= {*titles} or time.monotonic() > deadline:
                return titles
            self.page.keyboard.press("Escape")

    def _row_of(self, chat):
        title = self._entries()[chat]["title"]
        assert title in self._open_history([title])
        return self._rows().filter(has=self.page.get_by_text(title, exact=True))


class VsCode(InBrowser):
    """Stands for the desktop build, which has the same chat code and another layer of storage.

    The chats' files and the one value that lists them are carried, unchanged, from the desktop's places to
    the browser's at each start, and back at each exit. So the id of the workspace is not VS Code's own work.
    """

    def __init__(self, *args):
        super().__init__(*args)
        project = Path(self.where["cwd"])
        self.storage = self.home / ".config/Code/User/workspaceStorage" / folder_id(project)
        if not self.storage.exists():
            write(self.storage / "workspace.json", {"folder": uri_of(project)})
        # The server always opens the same folder, so that it has only one workspace.
        self.data, self.folder = self.own / "server", self.own / "project"
        self.folder.mkdir(parents=True, exist_ok=True)

    def before_start(self):
        index = get_state(self.storage / "state.vscdb", KEY)
        self.storage_page.evaluate(WORKSPACE_STATE, [KEY, json.dumps(index)])
        if (chats := self.storage / "chatSessions").exists():
            (workspace,) = self.data.glob("User/workspaceStorage/*")
            chats.rename(workspace / "chatSessions")

    def after_exit(self):
        put_state(self.storage / "state.vscdb", KEY, self.storage_page.evaluate(WORKSPACE_STATE, [KEY, None]))
        for chats in self.data.glob("User/workspaceStorage/*/chatSessions"):
            shutil.move(chats, self.storage)
