import hashlib
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.clients.sandbox import Sandbox

pytestmark = pytest.mark.clients


def age(world, days):
    """Move every date in every chat back."""
    day = (datetime.now(UTC) - timedelta(days)).date().isoformat()
    for path in world.home.glob(".gemini/tmp/*/chats/**/*.jsonl"):
        path.write_text(re.sub(r"\d{4}-\d\d-\d\d(?=T\d\d:)", day, path.read_text()))


def test_a_chat_of_90_days_that_the_clean_up_took_comes_back_and_survives_the_next(world, gemini, project):
    chat = gemini.say("Check the build [shell]")
    gemini.say("Survey it [agent]", chat)
    age(world, 90)
    world.snapshot()
    (subagent,) = (found["id"] for found in world.chats().values() if found["parent"] == chat)
    assert world.chats()[chat]["project"] == str(project)

    newer = gemini.say("Something else")
    changes = {c["id"]: (c["change"], c["expired"]) for c in world.json("diff", "latest")["changes"]}
    assert changes == {chat: ("vanished", True), subagent: ("vanished", True), newer: ("new", False)}

    assert world.restore("--chat", chat) == {chat: "restore", subagent: "restore"}
    gemini.say("And a clean-up again", newer)
    assert set(gemini.listed()) == {chat, newer}
    assert gemini.resume(chat) == ["Check the build [shell]", "Survey it [agent]"]
    assert world.lost() == {}


def test_a_chat_that_is_left_in_a_folder_named_by_a_hash_is_listed_again(world, gemini, project):
    chat = gemini.say("one")
    age(world, 90)
    (folder,) = (marker.parent for marker in world.home.glob(".gemini/tmp/*/.project_root"))
    early = folder.with_name(hashlib.sha256(str(project).encode()).hexdigest())
    shutil.copytree(folder / "chats", early / "chats")
    newer = gemini.say("Something else")
    assert (gemini.listed(), world.chats()[chat]["listed"]) == ([newer], False)
    world.run("doctor", "--fix", "--yes")
    assert gemini.resume(chat) == ["one"]


def test_a_chat_finds_its_project_when_another_has_taken_its_folder(world):
    first, second = (Sandbox("Gemini", world.home, world.folder / name / "shop") for name in ("a", "b"))
    chat = first.say("one")
    world.snapshot()
    shutil.rmtree(world.home / ".gemini")
    other = second.say("other")
    assert world.restore() == {chat: "restore"}
    assert (first.listed(), second.listed()) == ([chat], [other])
    assert first.resume(chat) == ["one"]
    assert first.while_open(str(world.repo), "snapshot")["tools"]["gemini"]["state"] == "live"
