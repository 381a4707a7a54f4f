"""What keeps Cline, Roo or Kilo from listing or continuing a chat that is on disk."""

import shutil

import pytest

from tests.support.cline import ClassicHome, SdkHome, read, say
from tests.support.cline_forks import KiloHome, RooHome
from tests.support.doctor import findings
from tests.support.world import sql, write

pytestmark = pytest.mark.slow
TASK_HOMES = pytest.mark.parametrize("make", [ClassicHome, RooHome, KiloHome])


def problems(world):
    """Return the findings, less the one that the made-up project is not there."""
    return findings(world, *(f"--kind={kind}" for kind in ("corrupt", "unlisted", "already-lost")))


@TASK_HOMES
def test_an_empty_model_history_is_made_again_from_the_window(world, make):
    home = make(world.home)
    task = home.chat("c", "one", "two", "three", "four")
    sent = write(home.root / "tasks" / task / "api_conversation_history.json", [])
    assert problems(world) == {"corrupt": {task}}
    world.run("doctor", "--fix", "--yes", "--kind", "corrupt")
    texts = ["<task>\none\n</task>", "two", "<user_message>\nthree\n</user_message>", "four"]
    assert ([record["content"][0]["text"] for record in read(sent)], problems(world)) == (texts, {})


def test_an_empty_model_history_comes_from_a_snapshot_if_one_has_it(world):
    roo = RooHome(world.home)
    sent = roo.folder(roo.chat("c")) / "api_conversation_history.json"
    whole = sent.read_bytes()
    world.snapshot()
    write(sent, [])
    world.run("doctor", "--fix", "--yes", "--kind", "corrupt")
    assert sent.read_bytes() == whole


@pytest.mark.parametrize("make", [RooHome, KiloHome, SdkHome])
def test_a_chat_that_only_a_list_still_names_is_a_finding(world, make):
    home = make(world.home)
    gone, deleted, _ = (home.chat(name) for name in ("gone", "deleted", "stays"))
    shutil.rmtree(home.sessions / gone if make is SdkHome else home.folder(gone))
    home.delete(deleted)
    if make is RooHome:  # the deletion has written its cache anew
        write(home.folder(gone) / "history_item.json", {"id": gone, "ts": 1, "task": "About gone"})
    assert problems(world) == {"already-lost": {gone}}


def test_a_session_without_a_row_is_hidden_once_other_rows_fill_the_page(world, sdk):
    session = sdk.chat("c")
    sql(sdk.database, "DELETE FROM sessions")
    add_row = "INSERT INTO sessions (session_id, status, cwd) VALUES (hex(randomblob(8)), 'completed', '/');"
    sql(sdk.database, f"BEGIN; {add_row * 49} COMMIT")
    assert problems(world) == {}
    sql(sdk.database, add_row)
    assert problems(world) == {"unlisted": {session}}
    world.run("doctor", "--fix", "--yes", "--kind", "unlisted")
    assert (sdk.listed(), problems(world)) == ({session}, {})


def test_a_session_in_a_home_that_has_moved_is_pointed_to_its_messages(world):
    session = SdkHome(world.folder / "earlier").chat("c")
    shutil.move(world.folder / "earlier/.cline", world.home)
    assert problems(world) == {}, "another computer's home names that computer's paths"
    api = world.api(other_home=False, processes=list)
    treatment = api.fix(kinds=["corrupt"])
    assert [chat.id for finding in treatment.findings for chat in finding.chats] == [session]
    assert (SdkHome(world.home).listed(), api.doctor(kinds=["corrupt"])) == ({session}, [])


def test_a_record_of_an_unknown_kind_is_shown_and_its_removal_is_no_loss(world, classic):
    task = classic.chat("c", "one", "two")
    shown = read(classic.transcript(task))
    write(classic.transcript(task), [*shown, say(shown[-1]["ts"] + 1, "verdict", "All is well")])
    assert world.texts(task) == ["one", "two", "[verdict] All is well"]
    world.snapshot()
    write(classic.transcript(task), shown)
    assert world.lost() == {}
