"""Describes Codex: where it keeps chats, and which programs are its own."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from backup_tool.apps.codex import layout
from backup_tool.model.app import App, ChatFormat, DoctorChecks, Program, References, Relinker, each_snapshot
from backup_tool.model.stores import AllowList, ChatFolder, Database, Files, OwnFolder, credentials, no_chats
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.settings import read_toml

_LOGINS = "remote_control_enrollments"
_OTHER_STATE_TABLES = (
    *("external_agent_config_imports", "rollout_migration_*", "project_idempotency_keys"),
    *("guardian_review_feedback", "session_model_ids"),
    *("logs", "jobs", "stage1_outputs", "agent_job*", "thread_goals"),  # of earlier versions
)
_SIDE_TABLES = ("thread_goal*", "queued_*", "stage1_outputs", "jobs", "consolidation_progress")
_PROGRAM_NAME = re.compile(r"codex(?:-app-server|-(?:x86_64|aarch64)[\w-]*)?(?:\.exe)?")

_ALLOW_LIST = AllowList(
    Files("sessions/**/rollout-*.{jsonl,jsonl.zst}"),
    Files("archived_sessions/**/rollout-*.{jsonl,jsonl.zst}"),
    Files(layout.NAMES),
    Files("history.jsonl"),
    Database(
        "state_*.sqlite",
        logins=(Rows(_LOGINS),),
        logins_anywhere=True,
        archived=tuple(map(Rows, layout.STORED_TABLES)),
        known_tables=(*layout.STORED_TABLES, _LOGINS, *_OTHER_STATE_TABLES),
    ),
    Database("thread_history_*.sqlite", known_tables=(layout.MIGRATIONS, *layout.HISTORY_TABLES)),
    # They are never put back, or Codex would take up old goals and send old prompts again.
    Database(
        "{goals,queue,memories}_*.sqlite",
        since=2,
        is_cache=True,
        known_tables=(layout.MIGRATIONS, *_SIDE_TABLES),
    ),
    Database("sqlite/codex*.db", since=2, is_cache=True),
    Files(".codex-global-state.json", since=2, is_private=True),
    *no_chats("memories/.git"),
    Files("{generated_images,attachments,memories}/**", since=2),
    *credentials("config.toml", "shell_snapshots"),
    *no_chats(
        "**/{logs,turn_metadata}_*.sqlite*",
        "{packages,plugins,skills,vendor_imports,worktrees,tmp,.tmp,.sandbox*}",
        "{thread-writer-locks,app-server-*}",
    ),
    ChatFolder("{sessions,archived_sessions}/**"),
    OwnFolder("**", where=lambda root: root.role != layout.DATABASES_ROLE),
    OwnFolder("*"),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    override = machine.variable("CODEX_SQLITE_HOME")
    for folder in filter(None, (machine.variable("CODEX_HOME"), machine.home / ".codex")):
        yield "home", folder
        if databases := _configured_databases(folder, machine) or override:
            yield layout.DATABASES_ROLE, databases
        override = None  # it applies only to the home in use


def _configured_databases(folder: Path, machine: Machine) -> Path | None:
    """Return the folder that the setting `sqlite_home` names, if any."""
    if (path := text_at(read_toml(folder / "config.toml"), "sqlite_home")) and "\0" not in path:
        return Path(os.path.abspath(machine.home / path[2:] if path.startswith("~/") else folder / path))
    return None


def _is_own(process: Process) -> bool:
    # The updater opens no chat, and `daemon stop` does not end it.
    return any(map(_PROGRAM_NAME.fullmatch, process.names)) and "pid-update-loop" not in process.args


def _how_to_close(processes: Sequence[Process]) -> str:
    if any("--managed-daemon" in process.args for process in processes):
        return "Quit Codex and stop the server that outlives it (`codex app-server daemon stop`)"
    return "Quit Codex (in the terminal and in your editor)"


def _load_format() -> ChatFormat:
    from backup_tool.apps.codex import index, new_chat, providers, read, relink, restore

    return ChatFormat(
        reader=read.RolloutReader(),
        plan_restore=each_snapshot(restore.plan_restore),
        plan_new_chat=new_chat.plan_new_chat,
        relinker=Relinker(relink.plan_relink),
        doctor=DoctorChecks(
            findings=providers.find_hidden, documents=restore.broken_rollouts, traces=read.read_traces
        ),
        references=References(shared_rows=index.groupings_in_use, names_own_folder=index.names_own_folder),
    )


CODEX = App(
    name="codex",
    title="Codex",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    takes_aliases=True,
    reader_version=3,
    program=Program(
        is_own=_is_own,
        how_to_close=_how_to_close,
        holds_chats_in_memory=False,
        resume_command=lambda chat: ("codex", "resume", chat.id),
    ),
)
