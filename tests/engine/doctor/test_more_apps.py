"""Doctor and relink for the apps whose rules the tests of every app do not reach."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.contract.files import NamedFolder
from tests.engine.doctor.test_relink import relink
from tests.support.cline import PROJECT, read
from tests.support.cline_forks import KiloHome, RooHome
from tests.support.copilot import CopilotHome
from tests.support.doctor import chat_in, cure, findings, folder_id, md5, window
from tests.support.editor import OWN_LAYOUT, put_state, uri_of
from tests.support.gemini import GeminiHome
from tests.support.opencode import OpenCodeHome
from tests.support.windsurf import CascadeHome
from tests.support.world import in_place, linux_only, overwrite, sql, tree, write

slow = pytest.mark.slow


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days)).isoformat()


def workspace(world, project):
    """The one that VS Code opens for a folder now."""
    return CopilotHome(world.home, workspace=folder_id(project), uri=uri_of(project))


def expect(actual, expected):
    assert actual == expected


@slow
@linux_only
def test_case_24_copilot_chats_trimmed_from_the_index_come_back_with_no_snapshot(world, project):
    copilot = workspace(world, project)
    copilot.chat("kept"), copilot.unlist(copilot.chat("trimmed"))
    assert not world.repo.exists()
    cure(world, {"unlisted": {"trimmed"}}, lambda: expect(copilot.listed(), {"kept", "trimmed"}))


@slow
@linux_only
@pytest.mark.parametrize("was_opened", [True, False])
def test_copilot_chats_are_listed_in_the_new_workspace_only(world, project, was_opened):
    old = CopilotHome(world.home, uri="file:///old")
    old.chat("c")
    if was_opened:
        put_state(workspace(world, project).database, "layout", {"panel": 1})
    before = world.state()
    assert relink(world, "/old", project) == {"c": "relink"}
    assert (findings(world), old.entries()) == ({}, {})
    world.undo()
    assert in_place(world.state()) == before
    relink(world, "/old", project)
    assert workspace(world, project).listed() == {"c"}


@slow
@linux_only
def test_copilot_chats_follow_a_fresh_clone_once_it_was_opened(world, project):
    CopilotHome(world.home, uri=uri_of(project)).chat("c")
    assert findings(world) == {}
    now = workspace(world, project)
    now.chat("new")
    cure(world, {"other-workspace": {"c"}}, lambda: expect(now.listed(), {"c", "new"}))


@slow
@linux_only
def test_copilot_chats_wait_for_a_folder_that_is_not_there_yet(world, project):
    CopilotHome(world.home, uri="file:///old").chat("c")
    relink(world, "/old", later := project / "later")
    later.mkdir()
    assert findings(world) == {"other-workspace": {"c"}}
    world.run("doctor", "--fix", "--yes")
    assert workspace(world, later).listed() == {"c"}


@slow
def test_a_torn_copilot_log_is_mended_and_kept(world):
    copilot = CopilotHome(world.home)
    whole = copilot.file(copilot.chat("c")).read_bytes()
    torn = write(copilot.file("c"), whole + b'{"kind":2,"k":["req').read_bytes()
    cure(world, {"corrupt": {"c"}}, lambda: expect(sorted(tree(copilot.folder).values()), [whole, torn]))


@slow
def test_gemini_chats_near_their_end_are_named_until_a_snapshot_holds_them(world, project):
    gemini = GeminiHome(world.home, project=str(project))
    due, _ = gemini.chat("due", used=days_ago(26)), gemini.chat("young", used=days_ago(3))
    assert findings(world) == {"expiring": {due}}
    assert "sessionRetention" in world.run("doctor", code=4).out
    write(gemini.root / "settings.json", {"general": {"sessionRetention": {"maxAge": "90d"}}})
    assert findings(world) == {}
    (gemini.root / "settings.json").unlink()
    world.run("doctor", "--fix", "--yes")
    assert (findings(world), len(world.json("snapshots")["snapshots"])) == ({}, 1)


@slow
def test_an_old_gemini_chat_is_not_moved_into_the_path_of_the_clean_up(world, project):
    old = GeminiHome(world.home, slug="old", project="/old")
    chat = old.chat("c", used=days_ago(90))
    write(old.folder / chat / "plans/plan.md", "a plan"), write(old.folder / "logs.json", [])
    relink(world, "/old", project)
    new = GeminiHome(world.home, project=str(project))
    assert (new.listed(), old.listed()) == ({chat}, set())
    assert new.head(new.file(chat))["lastUpdated"] > days_ago(1)
    assert {f"{chat}/plans/plan.md", "logs.json"} < tree(new.folder).keys()


@slow
def test_opencode_moves_the_root_of_a_git_project(world):
    app = OpenCodeHome(world.home)
    app.chat("c")
    sql(app.database, "INSERT INTO project VALUES ('git', '/work'); UPDATE session SET project_id = 'git'")
    relink(world, "/work", "/new")
    assert dict(sql(app.database, "SELECT id, worktree FROM project")) == {"global": "/", "git": "/new"}
    assert sql(app.database, "SELECT directory FROM session") == [("/new/café",)]


@slow
@pytest.mark.parametrize("home", [RooHome, KiloHome])
def test_a_fork_of_cline_gets_its_own_kind_of_entry(world, home):
    app = home(world.home)
    kept, hidden = app.chat("kept"), app.chat("hidden")
    app.unlist(hidden)
    cure(world, {"unlisted": {hidden}}, lambda: expect(app.listed(), {kept, hidden}))
    relink(world, PROJECT, "/new")
    cached = read(app.root / "tasks/_index.json")["entries"] if home is RooHome else []
    assert {entry["workspace"] for entry in (*app.entries().values(), *cached)} == {"/new"}


@slow
def test_two_tools_that_share_a_database_are_both_relinked(world, cursor, project):
    chat_in(cursor, "editor", PROJECT, md5("old"))
    kilo = KiloHome(world.home, OWN_LAYOUT, "Cursor")
    task, before = kilo.chat("c"), world.state()
    assert relink(world, PROJECT, project) == {"editor": "relink", task: "relink"}
    assert (window(cursor, folder_id(project)), kilo.entries()[task]["workspace"]) == (
        {"editor"},
        str(project),
    )
    world.undo()
    assert in_place(world.state()) == before


@slow
def test_what_cannot_follow_a_project_is_left_as_it_is(world):
    chat, note = CascadeHome(world.home).chat("c"), NamedFolder(world.home).chat("n", "text")
    projects, files = {key: chat["project"] for key, chat in world.chats().items()}, tree(world.home)
    assert relink(world, projects[chat], "/new", code=3) == {chat: "unavailable"}
    assert relink(world, projects[note], "/new") == {}
    assert (findings(world), tree(world.home)) == ({}, files)


@slow
@pytest.mark.parametrize(
    ("home", "command"), [(GeminiHome, "gemini --resume"), (OpenCodeHome, "opencode --session")]
)
def test_the_command_that_resumes_a_chat_is_shown(world, home, command):
    chat = home(world.home).chat("c")
    assert f"{command} {chat}" in world.run("show", chat).out


def ruin_roots(database, *tables):
    ((size,),) = sql(database, "PRAGMA page_size")
    roots = dict(sql(database, "SELECT name, rootpage FROM sqlite_schema"))
    for table in tables:
        overwrite(database, (roots[table] - 1) * size, bytes(size))


@slow
def test_opencode_is_salvaged_with_no_snapshot_and_its_stray_tokens_are_not_stored(world):
    app = OpenCodeHome(world.home)
    chats = {app.chat(str(number), "x" * 900, "y" * 900) for number in range(6)}
    for number in range(20):
        sql(app.database, "INSERT INTO account VALUES (?, ?)", str(number), "a-planted-token " * 30)
    ruin_roots(app.database, "part", "account", "project")
    assert "corrupt" in findings(world)
    world.snapshot(code=None)
    world.restore("latest", "--to", out := world.folder / "out", code=None)
    (saved,) = out.rglob("opencode.db")
    assert sql(saved, "SELECT count(*) FROM part") == [(12,)]
    assert b"a-planted-token" not in saved.read_bytes()
    shutil.rmtree(world.repo)
    world.run("doctor", "--fix", "--yes", code=None)
    assert sql(app.database, "PRAGMA integrity_check") == [("ok",)]
    assert {chat: world.texts(chat) for chat in chats} == {chat: ["x" * 900, "y" * 900] for chat in chats}
