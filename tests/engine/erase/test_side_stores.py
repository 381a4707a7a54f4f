"""What an app keeps beside its chats: search indexes, prompt histories, memory and blobs."""

import json

import pytest

from tests.engine.erase.conftest import PRIVATE, WITH_KEY, erase, holders, secret_id
from tests.support.chat_logs import CopilotCliHome, QwenHome, id_of
from tests.support.client_project import CLIENT, PROJECT, record_erasure
from tests.support.opencode import JsonFilesHome
from tests.support.secrets import GITHUB, GOOGLE
from tests.support.world import sql, write

pytestmark = pytest.mark.slow
WORDS = ("Initech", "nitech")
"""A full-text index has words in lower case."""


class IndexedCopilot(CopilotCliHome):
    """Copilot CLI, with the index and the prompt history that the real client keeps."""

    def __init__(self, home):
        super().__init__(home)
        self.index, self.history = self.root / "session-store.db", self.root / "command-history-state.json"
        write(self.history, {"commandHistory": []})
        sql(
            self.index,
            """CREATE TABLE sessions (id TEXT PRIMARY KEY, cwd TEXT, summary TEXT);
            CREATE TABLE turns (id INTEGER PRIMARY KEY, session_id TEXT, user_message TEXT);
            CREATE VIRTUAL TABLE search_index USING fts5(content, session_id UNINDEXED)""",
        )

    def chat(self, name, *texts):
        chat = super().chat(name, *texts)
        write(self.history, {"commandHistory": [texts[0], *self.prompts()]})
        self.add_to_index(chat, texts[0])
        return chat

    def prompts(self):
        return json.loads(self.history.read_bytes())["commandHistory"]

    def add_to_index(self, chat, prompt):
        sql(self.index, "INSERT INTO sessions VALUES (?, ?, ?)", chat, self.project, prompt)
        sql(self.index, "INSERT INTO turns VALUES (NULL, ?, ?)", chat, prompt)
        sql(self.index, "INSERT INTO search_index VALUES (?, ?)", prompt, chat)

    def delete(self, chat):
        super().delete(chat)
        for table, column in (("sessions", "id"), ("turns", "session_id"), ("search_index", "session_id")):
            sql(self.index, f"DELETE FROM {table} WHERE {column} = ?", chat)


@pytest.fixture
def copilot(world):
    home = IndexedCopilot(world.home)
    home.chat("ours", "Explain the linker script", "Gladly")
    return home


def assert_ours_is_indexed(world):
    world.run("restore", "latest", "--to", folder := world.folder / "unpacked", "--yes")
    (index,) = folder.rglob("session-store.db")
    assert sql(index, "SELECT session_id FROM search_index('linker')") == [(id_of("ours"),)]
    assert b"linker" in index.with_name("command-history-state.json").read_bytes()


def test_an_erased_chat_that_is_then_deleted_in_the_app_is_not_stored_again(world, copilot):
    private = copilot.chat("private", *PRIVATE)
    world.snapshot()
    still_on_disk = erase(world, private)["still_on_disk"]
    assert holders(world, *WORDS) == []
    copilot.delete(private)
    world.snapshot()
    assert holders(world, *WORDS) == []
    assert {str(copilot.history), str(copilot.index)} <= set(still_on_disk)
    assert_ours_is_indexed(world)


def test_the_blobs_of_an_erased_chat_that_was_lost_are_not_stored_again(world, cursor):
    cursor.chat("ours", "one", "two")
    cursor.chat("private", *PRIVATE, transcript=False)
    world.snapshot()
    cursor.unlist("private")
    cursor.remove("*:private*")
    cursor.sql("VACUUM")
    result = erase(world, "private")
    world.snapshot()
    assert holders(world, "Initech") == []
    assert str(cursor.database) in result["still_on_disk"]
    assert world.texts("ours", "--snapshot", "latest") == ["one", "two"]


@pytest.mark.parametrize("command", ["ignore", "erase"])
def test_a_projects_chat_that_only_the_index_has(world, copilot, command):
    copilot.project = PROJECT
    copilot.chat("theirs", "one", "two")
    copilot.add_to_index(id_of("long gone"), PRIVATE[0])
    if command == "ignore":
        world.run("ignore", CLIENT)
    world.snapshot()
    if command == "erase":
        erase(world, "--project", CLIENT)
    assert holders(world, *WORDS) == []
    assert_ours_is_indexed(world)


def test_an_index_keeps_no_word_of_a_secret_whose_row_was_deleted(world, copilot):
    leaky = copilot.chat("leaky", WITH_KEY, "Done")
    world.snapshot()
    copilot.delete(leaky)
    world.snapshot()
    erase(world, "--secret", secret_id(world))
    assert holders(world, GITHUB, GITHUB[8:].lower()) == []
    world.snapshot()
    assert holders(world, GITHUB, GITHUB[8:].lower()) == []
    record_erasure(world, secrets={"absent": GOOGLE.encode()})
    assert erase(world)["snapshots"] == 0  # or two machines would rewrite each other's for ever
    assert_ours_is_indexed(world)


def test_a_table_that_only_describes_an_index_is_left_alone(world, copilot):
    sql(copilot.index, "CREATE VIRTUAL TABLE terms USING fts5vocab(search_index, row)")
    record_erasure(world, [("copilot-cli", copilot.chat("private", *PRIVATE))])
    world.snapshot()
    assert holders(world, *WORDS) == []
    assert_ours_is_indexed(world)


def test_prompts_without_an_id_go_from_a_journal(world, copilot):
    first = world.snapshot()["id"]
    private = copilot.chat("private", *PRIVATE)
    world.restore(first, "--exact")
    assert PRIVATE[0] not in copilot.prompts()
    erase(world, private)
    assert holders(world, *WORDS) == []


def test_no_restore_takes_an_ignored_chat_out_of_them(world, copilot):
    first = world.snapshot()["id"]
    copilot.project = PROJECT
    theirs = copilot.chat("theirs", *PRIVATE)
    world.run("ignore", CLIENT)
    world.restore(first, "--exact")
    assert PRIVATE[0] in copilot.prompts()
    assert sql(copilot.index, "SELECT session_id FROM search_index('initech')") == [(theirs,)]
    assert holders(world, *WORDS) == []


def test_qwens_memory_and_prompt_log_of_a_project_with_an_emoji(world):
    qwen = QwenHome(world.home)
    ours = qwen.chat("ours", "one", "two")
    write(qwen.root / "projects/-work-sushi--/memory/MEMORY.md", PRIVATE[0])
    write(qwen.root / "tmp/a/logs.json", [{"sessionId": ours, "message": "Explain the linker script"}])
    qwen.project = "/work/sushi🍣/app"
    theirs = qwen.chat("theirs", *PRIVATE)
    write(qwen.root / "tmp/b/logs.json", [{"sessionId": theirs, "message": "/rename Initech"}])
    world.run("ignore", "/work/sushi🍣")
    world.snapshot()
    assert holders(world, "Initech") == []
    assert holders(world, "linker")


def test_a_projects_memory_outlives_its_only_chat(world, claude):
    claude.chat("private", *PRIVATE)
    write(claude.paths["private"].with_name("memory") / "MEMORY.md", "House rules")
    world.snapshot()
    erase(world, "private")
    assert holders(world, "House rules")


def test_a_file_that_an_erased_chat_needed_is_stored_for_a_later_one(world):
    opencode = JsonFilesHome(world.home)
    private = opencode.chat("private", *PRIVATE)
    record_erasure(world, [("opencode", private)])
    world.snapshot()
    opencode.delete(private)
    later = opencode.chat("later", "one", "two")
    for name in ("a", "z"):
        chat, sessions = opencode.chat(name), opencode.root / "storage/session"
        (sessions / f"global/{chat}.json").unlink()
        write(sessions / f"{name}/{chat}.json", {"id": chat, "directory": f"/p/{name}"})
    world.snapshot()
    world.wipe()
    assert world.restore()[later] == "restore"
    assert list(opencode.root.glob("storage/project/*.json"))
