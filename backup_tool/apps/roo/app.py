"""Describes Roo Code: where it keeps chats, and which processes are its own."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from backup_tool.apps.cline.app import task_rules, variant_roots
from backup_tool.apps.cline.fork_roots import fork_roots
from backup_tool.model.app import App, ChatFormat, DoctorChecks, Program, Relinker, each_snapshot
from backup_tool.model.stores import AllowList, OwnFolder, Root, credentials
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.editors import processes_of_host
from backup_tool.toolkit.vscode import GLOBAL_STORAGE

_OTHER_BUILDS = ("rooveterinaryinc.roo-code-nightly", "zoocodeorganization.zoo-code")
_EXTENSION = "rooveterinaryinc.roo-cline"
_CLI = "cli"
_CLI_PROGRAM = re.compile(r"/bin/roo(\.exe)?$|/\.roo/cli/|/@roo-code/cli/")
_ALLOW_LIST = AllowList(
    *task_rules(""),
    *credentials("settings"),
    # A folder that the setting names may hold the user's own files too.
    OwnFolder("**", where=lambda root: root.role == _CLI or root.path.parent.name == "globalStorage"),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    folder = f"{GLOBAL_STORAGE}/{_EXTENSION}"
    yield from fork_roots(machine, "roo", _EXTENSION, folder, "roo-cline.customStoragePath")
    yield from variant_roots(machine, "roo", _OTHER_BUILDS)
    yield _CLI, machine.home / ".vscode-mock/global-storage"


def _using_root(root: Root, running: Sequence[Process]) -> Iterable[Process]:
    return filter(_is_cli, running) if root.role == _CLI else processes_of_host(root, running)


def _how_to_close(processes: Sequence[Process]) -> str:
    return "Leave every `roo` session" if any(map(_is_cli, processes)) else "Quit the editor completely"


def _is_cli(process: Process) -> bool:
    programs = (process.program, *process.args[:2])
    return any(_CLI_PROGRAM.search(path.replace("\\", "/").lower()) for path in programs)


def _load_format() -> ChatFormat:
    from backup_tool.apps.roo.tasks import RooReader

    reader = RooReader()

    return ChatFormat(
        reader=reader,
        plan_restore=each_snapshot(reader.plan_restore),
        relinker=Relinker(reader.plan_relink),
        doctor=DoctorChecks(documents=reader.documents, traces=reader.traces),
    )


ROO = App(
    name="roo",
    title="Roo Code",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    reader_version=3,
    takes_aliases=True,
    program=Program(using_root=_using_root, how_to_close=_how_to_close),
)
