"""Describes Gemini CLI: where it keeps chats, and when it deletes them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from backup_tool.apps.gemini import layout
from backup_tool.apps.gemini.layout import age_limit_days
from backup_tool.model.app import (
    App,
    ChatFormat,
    Cleanup,
    DoctorChecks,
    Program,
    Relinker,
    Setting,
    each_snapshot,
)
from backup_tool.model.stores import (
    AllowList,
    ChatFolder,
    Files,
    OwnFolder,
    credentials,
    no_chats,
    of_other_apps,
)
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.programs import runs_script

if TYPE_CHECKING:
    from backup_tool.model.changes import Change


_ALLOW_LIST = AllowList(
    Files("tmp/*/chats/**/session-*.{json,jsonl}"),
    Files("tmp/*/chats/*/**/*.{json,jsonl}"),  # subagents
    ChatFolder("tmp/*/chats/**"),
    Files("tmp/*/checkpoint-*.json"),
    Files("tmp/*/logs.json"),
    Files("tmp/*/tool-outputs/**"),
    Files("tmp/*/*-*-*-*-*/**"),  # plans and trackers, in a folder named for their chat
    *(Files(f"{top}/*/{layout.MARKER}") for top in layout.MARKED_FOLDERS),
    Files(layout.REGISTRY),
    Files("tmp/*/{images,memory}/**", since=2),
    Files("{images,memory}/**", since=2),
    *credentials("settings.json", "google_accounts.json"),
    *no_chats("{extensions,skills,history}", "tmp/bin"),
    *of_other_apps("antigravity*", "config"),
    OwnFolder("tmp/*/**"),
    OwnFolder("**"),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    for home in filter(None, (machine.variable("GEMINI_CLI_HOME"), machine.home)):
        yield "data", home / ".gemini"


def _in_the_way(
    changes: Sequence["Change"], own: Sequence[Process], running: Sequence[Process]
) -> Iterable[Process]:
    """Allow a missing file to be added while the client runs, as it only appends to its own chat."""
    return own if any(change.exists for change in changes) else ()


def _load_format() -> ChatFormat:
    from backup_tool.apps.gemini import doctor, new_chat, read, sessions

    reader = read.GeminiReader()

    return ChatFormat(
        reader=reader,
        plan_restore=each_snapshot(reader.plan_restore),
        plan_new_chat=new_chat.plan_new_chat,
        relinker=Relinker(reader.plan_relink),
        doctor=DoctorChecks(findings=doctor.find_at_risk, documents=reader.documents),
        renewed=sessions.renewed,
    )


GEMINI = App(
    name="gemini",
    title="Gemini CLI",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    takes_aliases=True,
    reader_version=3,
    program=Program(
        is_own=runs_script("gemini", "@google/gemini-cli"),
        in_the_way=_in_the_way,
        how_to_close=lambda _processes: "Leave every Gemini CLI session",
        holds_chats_in_memory=False,
        resume_command=lambda chat: ("gemini", "--resume", chat.id),
    ),
    cleanup=Cleanup(
        restore_note="Gemini CLI deletes chats that were last used over 30 days ago, so restored ones "
        "are marked as used today. `chatbak setup` keeps that off.",
        age_limit_days=age_limit_days,
        advice="To keep chats for longer, set `general.sessionRetention.maxAge` in its settings.json.",
        off_switch=Setting(
            "settings.json", ("general", "sessionRetention", "enabled"), False, allows_comments=True
        ),
    ),
)
