"""Holds what all the parts of one sweep work with, and what they have found."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from backup_tool.engine.privacy.erased_secrets import ErasedSecrets
from backup_tool.engine.privacy.exclusions import Exclusions
from backup_tool.engine.privacy.shared_rows import SharedRows
from backup_tool.engine.privacy.stored_rows import RowPlace
from backup_tool.model.chat import ChatKey
from backup_tool.repo.blob import Blob
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer


@dataclass
class SweepResult:
    """What one sweep of a repository has found and done."""

    chats: set[ChatKey]
    """The chats that were taken out, including subagents and the projects' chats that nobody named."""
    dropped: set[tuple[str, str, str]] = field(default_factory=set)
    """The tool, root and path of each file that went whole."""
    edited: set[tuple[str, str, str]] = field(default_factory=set)
    secret_rows: dict[tuple[str, str, str], set[RowPlace]] = field(default_factory=dict)
    """Where the last image of each database had a secret."""
    removed: dict[tuple[str, str], SharedRows] = field(default_factory=dict)
    """By host and tool: how the chats' records are known in the stores that others share."""
    snapshots: int = 0
    journals: int = 0
    not_erased: list[str] = field(default_factory=list)
    """A sentence about each thing that could not be erased."""
    warnings: list[str] = field(default_factory=list)
    checked: str = ""
    """A sentence that says what the final search looked for."""

    def fail(self, *sentences: str) -> None:
        self.not_erased += (each for each in sentences if each not in self.not_erased)


@dataclass
class Job:
    """What is to be erased, where its replacements are written, and the result so far."""

    exclusions: Exclusions
    secrets: ErasedSecrets
    folders: Sequence[str]
    """The erased projects' folders, as far as they are known."""
    reader: Reader
    writer: Writer
    cache: Path
    temporary_files: ExitStack
    result: SweepResult
    new_files: list[Blob] = field(default_factory=list)
    """The rewritten plain files, which are read back before anything is deleted."""
