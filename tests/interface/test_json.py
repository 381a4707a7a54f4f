"""The fields that each command's `--json` really has, against the frozen list and against the docs."""

import os
import re
import shlex
from collections import defaultdict
from unittest import mock

import pytest

from tests.interface import frozen
from tests.interface.test_names import commands
from tests.support.claude_code import ClaudeHome
from tests.support.programs import SCHEDULER
from tests.support.secrets import GITHUB
from tests.support.world import PROJECT, linux_only, overwrite, write

KEYED_BY_DATA = ("tools", "settings", "variables", "not_included", "written", "deleted", "mapping")
"""Objects whose keys are the names of tools, settings or tables."""
WITHOUT_JSON = {"browse", "extension", "mcp", "schedule", "tag"}


class Fields:
    """Runs commands, and collects by command and place the names in their documents."""

    def __init__(self, world):
        self._world, self.found = world, defaultdict(set)

    def __call__(self, command, rest="", code=0, name=None):
        document = self._world.json(*command.split(), *shlex.split(rest), code=code)
        self._collect(f"{name or command or 'chatbak'}: ", document)
        return document

    def _collect(self, place, value):
        if isinstance(value, list):
            for item in value:
                self._collect(f"{place}[]", item)
        elif isinstance(value, dict):
            is_keyed = re.split("[ .]", place)[-1] in KEYED_BY_DATA
            for name, inner in value.items():
                if not is_keyed:
                    self.found[place.removesuffix(": ")].add(name)
                self._collect(f"{place}.{'*' if is_keyed else name}", inner)


def save_and_lose(run, world, claude, cursor):
    claude.chat("gone", "the purple teapot")
    claude.chat("edited", "the green teapot", "before")
    claude.record("edited", "assistant", [{"type": "tool_use", "name": "Read", "input": {"path": "a.py"}}])
    claude.chat("unwanted")
    cursor.chat("deleted")
    cursor.chat("hidden")
    run("snapshot", "--label first")
    claude.paths["edited"].write_text(claude.paths["edited"].read_text().replace("before", "after it"))
    for app, chat in ((claude, "gone"), (claude, "unwanted"), (cursor, "deleted")):
        app.delete(chat)
    run("snapshot")
    run("snapshots")
    run("snapshots --losses")
    run("snapshots --chat", "edited")
    run("diff", "--files --check", code=4)
    run("diff --chat", "edited")
    run("lost")
    run("")


def use_the_library(run):
    run("nickname", "gone teapot")
    run("tag add", "teapot one two")
    run("tag remove", "teapot two")
    run("chats", "--preview")
    run("chats", "--file a.py")
    run("search", "teapot")
    run("show", "edited")
    run("similar", "teapot")
    run("export")
    run("continue", "edited --in codex --dry-run")
    for command in ("tag list", "tag suggest", "projects", "stats"):
        run(command)


def rescue(run, world, cursor):
    run("dismiss", "unwanted")
    run("forget", "unwanted --yes")
    run("restore", "--yes")
    run("undo", "--yes")
    run("restore --to", "unpacked latest")
    run("restore --exact", "latest~1 --yes")
    cursor.unlist("hidden")
    cursor.chat("never-listed", listed=False)
    run("status")
    run("")
    run("doctor", code=4)
    run("doctor --fix", "--yes --kind unlisted", code=None)
    (world.folder / "moved").mkdir()
    run("relink", "/p/api moved --tool claude-code --yes")


def keep_up(run, world):
    run("config set", "keep.daily 30")
    run("config unset", "keep.daily")
    run("config")
    run("mcp config", "claude-code")
    run("completion", "bash")
    run("extension install", "--editor true --to chatbak.vsix")
    run("archive", "latest chats.tar.zst")
    run("import", "chats.tar.zst")
    run("push", "spare")
    run("pull", "spare --repo pulled")
    run("verify --remote")
    ClaudeHome(world.folder / "desktop").chat("theirs")
    run("sync", "spare --home desktop --repo desktop-repo --dry-run")
    run("status", "--home desktop --repo desktop-repo", code=None)
    run("sync", "spare --home desktop --repo desktop-repo --yes", code=None)
    for repository in ("--repo empty", ""):  # in the first, a snapshot is due
        run("schedule install", f"--scheduler {SCHEDULER} {repository}")
        run("schedule run")
    run("schedule status")
    run("setup", "--yes")
    run("status", code=None)
    run("prune", "--keep-last 1")


def keep_private(run, claude, cursor):
    claude.chat("leaky", f"my token is {GITHUB}", project="/p/client")
    cursor.sql("CREATE TABLE novel (body); INSERT INTO novel VALUES (?)", "words in a new table " * 20)
    run("snapshot")
    run("status", code=None)
    run("")
    (secret,) = run("secrets", code=None)["secrets"]
    run("erase", f"leaky --secret {secret['id']} --dry-run", code=None)
    run("ignore", "/p/client")


def go_wrong(run, world, programs):
    run("show", "no-such-chat", code=1, name="a failure")
    programs.job.unlink()
    run("schedule status", code=4)
    run("schedule remove")
    for pack in (*world.repo.glob("packs/**/*"), *world.folder.glob("spare/parts/*/packs/**/*")):
        if pack.is_file():
            overwrite(pack, 20, b"garbled")
    run("verify", "--deep", code=4)
    run("verify --remote", code=4)
    run("status", code=4)


@linux_only
@pytest.mark.slow
def test_the_fields_of_every_command(world, claude, cursor, programs, start_cursor, monkeypatch):
    monkeypatch.chdir(world.folder)
    monkeypatch.setenv("CHATBAK_PASSPHRASE", "an example passphrase")
    run = Fields(world)
    with mock.patch.dict(os.environ):  # a scheduled run sets the variables that it remembers
        save_and_lose(run, world, claude, cursor)
        use_the_library(run)
        rescue(run, world, cursor)
        keep_up(run, world)
        keep_private(run, claude, cursor)
        write(claude.root / ".credentials.json", "{}")
        go_wrong(run, world, programs)
        start_cursor()
        run("sources")
    assert {path.removeprefix("chatbak ") for path, _ in commands()} - run.found.keys() == WITHOUT_JSON
    frozen.check("json", run.found)


def names_in(text):
    return set(re.findall(r"[a-z_]+", " ".join(re.findall("`([^`]*)`", text))))


def test_the_page_on_scripting_has_these_fields_and_no_others():
    fields = defaultdict(set)
    for subject, names in frozen.read("json").items():
        fields[subject.partition(":")[0]] |= names
    page = (PROJECT / "docs/reference/scripting.md").read_text(encoding="utf-8")
    shared, _, table = page.partition("| Command | Document |")
    documented = {"a failure"}
    for heading, text in re.findall(r"^\| (`.*?) \| (.*) \|$", table, re.MULTILINE):
        own = set(re.findall("`([^`]*)`", heading))
        real = set().union(*(fields[command] for command in own))
        assert (heading, names_in(text) - real) == (heading, set())
        assert (heading, real - names_in(text) - names_in(shared)) == (heading, set())
        documented |= own
    assert documented == fields.keys()
