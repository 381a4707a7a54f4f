"""Chats whose words are all on disk, but which a terminal app would not list, resume whole or keep.

`tests/clients/test_conditions.py` holds the same rules against the real clients.
"""

import json
import shutil
import subprocess
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from backup_tool.system import jsonl
from tests.support.chat_logs import PiHome
from tests.support.doctor import cure, findings
from tests.support.gemini import GeminiHome
from tests.support.opencode import OpenCode2Home, OpenCodeHome
from tests.support.world import linux_only, mostly_slow, sql, tree, write

TURNS = ["one", "two", "three", "four"]


def turns(world, chat):
    messages = world.json("show", chat, "--snapshot", "now")["messages"]
    return [message["text"] for message in messages if message["role"] != "system"]


def mend(world, chat, how):
    assert (world.lost(), findings(world), turns(world, chat)) == (
        {chat: "damaged"},
        {"corrupt": {chat}},
        TURNS,
    )
    world.run(*how.split(), "--yes")
    assert (world.lost(), findings(world), turns(world, chat)) == ({}, {}, TURNS)
    assert world.chats("--snapshot", "now")[chat]["damage"] is None


def parents_are_there(path, own, parent):
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    return {record.get(parent) for record in records} <= {None, *(record.get(own) for record in records)}


@pytest.mark.parametrize("how", mostly_slow(["doctor --fix", "restore"]))
def test_a_claude_record_whose_parent_is_missing(world, claude, how):
    claude.chat("c", *TURNS[:2])
    world.snapshot()
    claude.clock += 60
    claude.record("c", "user", TURNS[2], parentUuid=str(uuid.uuid4()))
    claude.say("c", TURNS[3])
    mend(world, "c", how)
    assert parents_are_there(claude.paths["c"], "uuid", "parentUuid")


@pytest.mark.slow
class TestMore:
    def test_missing_parents_that_cost_claude_code_nothing(self, world, claude):
        claude.chat("first", "one", parentUuid="in another file")
        claude.record(claude.chat("soon", *TURNS[:2]), "user", "three", parentUuid="gone")
        claude.chat("compacted", *TURNS[:2])
        claude.clock += 60
        claude.record("compacted", "user", "much later", parentUuid="gone")
        claude.record("compacted", "system", None, subtype="compact_boundary")
        assert findings(world) == {}

    def test_a_bridge_never_leads_to_a_child_that_was_written_before_its_parent(self, world, claude):
        claude.chat("c", *TURNS[:2])
        claude.clock += 60
        claude.record("c", "assistant", TURNS[3], uuid="child", parentUuid="orphan")
        claude.record("c", "user", TURNS[2], uuid="orphan", parentUuid="gone")
        claude.record("c", "user", "five", parentUuid="child")
        assert findings(world) == {"corrupt": {"c"}}
        world.run("doctor", "--fix", "--yes")
        records = map(json.loads, claude.paths["c"].read_bytes().splitlines())
        parents = {record.get("uuid"): record.get("parentUuid") for record in records}
        assert parents["orphan"] == claude.uuids["c"][1]

    def test_a_chat_that_was_never_sound_is_no_new_loss_as_it_grows(self, world, claude):
        claude.chat("c", *TURNS[:2])
        claude.clock += 60
        claude.record("c", "user", TURNS[2], parentUuid="gone")
        world.snapshot()
        claude.say("c", TURNS[3])
        assert (world.changes(), findings(world)) == ({"c": "grown"}, {"corrupt": {"c"}})

    def test_a_pi_record_whose_parent_is_missing(self, world):
        pi = PiHome(world.home)
        chat = pi.chat("c", *TURNS[:2])
        world.snapshot()
        pi.say(chat, *TURNS[2:], parent="nothing")
        mend(world, chat, "restore")
        assert parents_are_there(pi.file(chat), "id", "parentId")

    @pytest.mark.parametrize(
        ("app", "harm", "how"),
        [
            ("claude", "NUL", "restore"),
            ("claude", "CR", "doctor --fix"),
            ("codex", "NUL", "doctor --fix"),
            ("codex", "CR", "restore"),
            ("codex", "BOM", "restore"),
        ],
    )
    def test_records_that_the_app_does_not_find_on_lines_of_their_own(self, world, request, app, harm, how):
        home = request.getfixturevalue(app)
        chat = home.chat("c", *TURNS[:2])
        world.snapshot()
        path, start = home.paths[chat], home.paths[chat].read_bytes()
        home.say(chat, *TURNS[2:])
        whole = path.read_bytes()
        harmed = {
            "NUL": start + b"\0" * 99 + whole.removeprefix(start),
            "CR": whole.replace(b"\n", b"\r"),
            "BOM": b"\xef\xbb\xbf" + whole,
        }
        write(path, harmed[harm])
        mend(world, chat, how)
        assert list(filter(bytes.strip, path.read_bytes().split(b"\n"))) == whole.splitlines()

    @pytest.mark.parametrize("app", ["claude", "codex"])
    def test_mending_keeps_a_line_that_is_too_long_to_read(self, world, request, monkeypatch, app):
        monkeypatch.setattr(jsonl, "MAX_LINE", 2000)
        home = request.getfixturevalue(app)
        path = home.paths[home.chat("c", *TURNS, "long " * 1000)]
        first, rest = path.read_bytes().split(b"\n", 1)
        write(path, first + b"\n\0" + rest)
        world.run("doctor", "--fix", "--yes", code=None)
        assert path.read_bytes() == first + b"\n\n" + rest

    @pytest.mark.parametrize("how", ["doctor --fix", "restore"])
    def test_a_gemini_chat_that_a_second_header_blanked(self, world, how):
        gemini = GeminiHome(world.home)
        chat = gemini.chat("c", *TURNS, used=datetime.now(UTC).isoformat())
        world.snapshot()
        gemini.log(chat, {"sessionId": chat, "projectHash": "0" * 64}, {"$set": {"messages": []}})
        mend(world, chat, how)
        assert len(gemini.head(gemini.file(chat))["messages"]) == 1 + len(TURNS)

    def test_mending_a_gemini_chat_keeps_its_half_written_last_line(self, world):
        gemini = GeminiHome(world.home)
        chat = gemini.chat("c", *TURNS, used=datetime.now(UTC).isoformat())
        gemini.log(chat, {"$set": {"messages": []}})
        write(gemini.file(chat), gemini.file(chat).read_bytes() + b'{"id":"5","content":"the purple tea')

        def is_kept():
            assert any(b"the purple tea" in data for data in tree(world.home).values())

        cure(world, {"corrupt": {chat}}, is_kept)

    def test_a_gemini_chat_gets_its_id_back_after_a_header_was_made_up(self, world):
        gemini = GeminiHome(world.home)
        chat = gemini.chat("c", *TURNS, used=datetime.now(UTC).isoformat())
        world.snapshot()
        write(gemini.file(chat), gemini.file(chat).read_bytes().partition(b"\n")[2])
        world.run("doctor", "--fix", "--yes")
        assert (gemini.listed(), turns(world, chat), findings(world)) == ({chat}, TURNS, {})
        assert world.lost() == {}

    @linux_only
    def test_a_second_gemini_file_that_cannot_be_opened_stops_nothing(self, world):
        gemini = GeminiHome(world.home)
        chat = gemini.chat("c", *TURNS, used=datetime.now(UTC).isoformat())
        write(gemini.file(chat).with_suffix(".json"), {}).chmod(0)
        result = world.run_process("doctor", "--json", unprivileged=True)
        assert [finding["kind"] for finding in json.loads(result.stdout)["findings"]] == ["unread"]

    def test_exact_brings_back_gemini_files_of_which_none_is_understood(self, world):
        gemini = GeminiHome(world.home)
        chat = gemini.chat("c", *TURNS)
        renamed = gemini.file(chat).read_text().replace('"type"', '"role"')
        paths = [gemini.file(chat), gemini.file(chat).with_name(f"session-2099-{chat[:8]}.jsonl")]
        for path in paths:
            write(path, renamed)
        snapshot = world.snapshot(code=None)["id"]
        world.wipe()
        world.restore(snapshot, "--exact")
        assert all(path.read_text().startswith(renamed) for path in paths)

    def test_gemini_chats_beyond_the_number_that_it_keeps(self, world):
        gemini, now = GeminiHome(world.home), datetime.now(UTC)
        chats = [gemini.chat(name, used=(now - timedelta(n)).isoformat()) for n, name in enumerate("abc")]
        GeminiHome(world.home, slug="other", project="/work/other").chat("d", used=now.isoformat())
        for retention, expected in (
            ({"maxCount": 3}, {}),
            ({"maxCount": 2, "enabled": False}, {}),
            ({"maxCount": 2}, {"at-risk": set(chats[1:])}),  # the next start counts its own chat
        ):
            write(gemini.root / "settings.json", {"general": {"sessionRetention": retention}})
            assert findings(world) == expected
        world.snapshot()
        gemini.delete(chats[2])
        assert "`maxCount`" in "".join(world.json("restore", "--yes")["notes"])

    def test_a_blank_second_gemini_file(self, world):
        gemini = GeminiHome(world.home)
        chat = gemini.chat("c", *TURNS, used=datetime.now(UTC).isoformat())
        blank = gemini.file(chat).with_name(f"session-2099-01-01T00-00-{chat[:8]}.jsonl")
        write(blank, header := {"sessionId": chat, "projectHash": "0" * 64})
        snapshot = world.snapshot()["id"]
        cure(world, {"at-risk": {chat}})

        for how in (["--chat", chat], [snapshot, "--exact"]):
            gemini.delete(chat)
            blank.unlink(missing_ok=True)
            world.restore(*how)
            assert (gemini.file(chat).exists(), blank.exists(), findings(world)) == (True, False, {})

        write(blank, header)
        write(gemini.root / "settings.json", {"general": {"sessionRetention": {"enabled": False}}})
        assert findings(world) == {}

    def test_codex_chats_of_another_provider(self, world, codex):
        chat = codex.chat("c", source="cli", model_provider="azure")
        for column, value in (("model_provider", "azure"), ("source", "cli")):
            sql(codex.state, f"ALTER TABLE threads ADD {column} TEXT DEFAULT '{value}'")
        world.snapshot()
        (finding,) = world.json("doctor", code=4)["findings"]
        assert (finding["kind"], '"azure"' in finding["problem"]) == ("other-provider", True)
        write(codex.paths[chat], codex.paths[chat].read_bytes() + b"a garbled line\n")
        assert findings(world) == {"other-provider": {chat}, "damaged": {chat}}
        codex.delete(chat)
        assert 'model_provider = "azure"' in "".join(world.json("restore", "--yes")["notes"])
        for settings in ('model_provider = "azure"', '[profiles.work]\nmodel_provider = "azure"'):
            write(codex.root / "config.toml", settings)
            assert findings(world) == {}

    def test_an_opencode_chat_of_a_repository_that_was_made_anew(self, world):
        home, project = OpenCodeHome(world.home), world.folder / "shop"
        note = project / ".git/opencode"
        chat = home.chat("c")
        sql(home.database, "ALTER TABLE project ADD vcs DEFAULT 'git'; UPDATE project SET id = 'old'")
        sql(home.database, "UPDATE session SET project_id = 'old', directory = ?", str(project))
        write(note, "old")
        assert findings(world) == {}
        for project_id in ("new", "global"):
            write(note, "new") if project_id == "new" else shutil.rmtree(note.parent)
            assert findings(world) == {"other-workspace": {chat}}
            world.run("doctor", "--fix", "--yes")
            assert (sql(home.database, "SELECT project_id FROM session"), home.listed()) == (
                [(project_id,)],
                {chat},
            )

    def test_an_opencode_2_chat_once_the_app_has_seen_the_new_repository(self, world):
        home, project = OpenCode2Home(world.home), world.folder / "shop"
        chat = home.chat("c")
        subprocess.run(["git", "init", "--quiet", project], check=True)
        write(project / ".git/opencode", "new")
        sql(home.database, "ALTER TABLE project ADD vcs DEFAULT 'git'")
        sql(home.database, "UPDATE project SET worktree = ?", str(project))
        sql(home.database, "UPDATE session_v2 SET directory = ?", str(project))
        assert findings(world) == {}
        sql(home.database, "INSERT INTO project VALUES ('new', ?, 'git')", str(project))
        assert findings(world) == {"other-workspace": {chat}}
        world.run("doctor", "--fix", "--yes")
        assert sql(home.database, "SELECT project_id FROM session_v2") == [("new",)]
