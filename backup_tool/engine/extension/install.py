"""`extension install`: hands the `.vsix` to each editor's own command line, or writes it to a file."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from backup_tool.engine.context import Context
from backup_tool.engine.extension.editors import OTHER_WAYS, Editor, find_editors
from backup_tool.engine.extension.vsix import pack
from backup_tool.errors import BadUsage, NotFound
from backup_tool.system import durable
from backup_tool.system.jsontext import Json
from backup_tool.system.temporary import temporary_folder

State = Literal["planned", "done", "failed"]
_TIMEOUT_SECONDS = 300
_MOST_OUTPUT = 400


@dataclass(frozen=True)
class EditorOutcome:
    """How the installation into one editor went."""

    editor: str
    title: str
    program: str
    state: State
    detail: str = ""


@dataclass(frozen=True)
class ExtensionInstallation:
    """The editors that were given the extension, and the file that it was written to."""

    editors: list[EditorOutcome] = field(default_factory=list)
    path: Path | None = None
    dry_run: bool = False

    def to_json(self) -> Json:
        editors = [vars(outcome) for outcome in self.editors]
        return {"editors": editors, "path": str(self.path) if self.path else None, "dry_run": self.dry_run}


def install(
    context: Context, names: Sequence[str], to: Path | None, *, dry_run: bool
) -> ExtensionInstallation:
    """Install into the named editors, and write the file `to`. With neither, install into every editor."""
    if to and to.suffix.lower() != ".vsix":
        raise BadUsage(f"An editor would not take {to}.", "Give the file a name that ends in .vsix.")
    editors = find_editors(context.machine, names) if names or not to else {}
    if not (editors or to):
        raise NotFound("No editor of the VS Code family was found.", OTHER_WAYS)
    if dry_run:
        planned = [EditorOutcome(e.name, e.title, program, "planned") for program, e in editors.items()]
        return ExtensionInstallation(planned, to, dry_run=True)
    with temporary_folder() as folder:
        vsix = to or folder / "chatbak.vsix"
        durable.make_folders(vsix.parent)
        durable.write_file(vsix, pack(context))
        return ExtensionInstallation([_hand_over(context, vsix, *each) for each in editors.items()], to)


def _hand_over(context: Context, vsix: Path, program: str, editor: Editor) -> EditorOutcome:
    try:
        with context.progress.stage(f"Installing into {editor.title}"):
            subprocess.run(
                [program, "--install-extension", vsix, "--force"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
                check=True,
            )
    except subprocess.CalledProcessError as error:
        said = " ".join(error.output.split())[-_MOST_OUTPUT:]
        reason = f"{program} exited with {error.returncode}. {said}".strip()
    except subprocess.TimeoutExpired:
        reason = f"{program} did not finish in {_TIMEOUT_SECONDS} seconds."
    except OSError as error:
        reason = f"{program} did not start: {error.strerror}."
    else:
        return EditorOutcome(editor.name, editor.title, program, "done")
    return EditorOutcome(editor.name, editor.title, program, "failed", reason)
