"""Tells how far a repository's erasures have been carried out, from what `Provenance` stores."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePath

from backup_tool.engine.privacy.exclusions import FOLDER
from backup_tool.repo.repository import Repository

UNFINISHED = "An erasure was interrupted, or was begun on another machine. Run `chatbak erase` to finish it."
TAINTED = "Some erased text is still in the repository. `chatbak erase` names the files."


def is_unfinished(repository: Repository) -> bool:
    """Say whether some erasure has not been applied to all that is here."""
    erasing = repository.provenance.erasing
    return bool(set(repository.document_names(FOLDER)) - erasing.done or erasing.unchecked)


def is_half_done(repository: Repository) -> bool:
    """Say whether an erasure has stopped with snapshots replaced, whose originals tell what else must go."""
    replaced = repository.replaced_documents()
    return is_unfinished(repository) and any((repository.path / name).exists() for name in replaced)


def retired_files(repository: Repository) -> set[str]:
    """Return the names of the documents and packs that `erase` has replaced, here or elsewhere."""
    return repository.replaced_documents() | repository.provenance.erasing.retired


def expect_arrivals(repository: Repository, names: Collection[str]) -> None:
    """Note files that are about to come from elsewhere, if they can hold erased text."""
    if any(map(_is_erasure, names)) or repository.document_names(FOLDER):
        erasing = repository.provenance.erasing
        unchecked = erasing.unchecked.union(name for name in names if not _is_erasure(name))
        repository.provenance.note_erasing(replace(erasing, unchecked=unchecked))


def note_arrival(repository: Repository, name: str) -> None:
    """Count an erasure that has just arrived as done, if nothing but other arrivals is here to erase from.

    That is not known sooner, since a snapshot can be taken at any time before.
    """
    if not _is_erasure(name):
        return
    erasing = repository.provenance.erasing
    here = (
        f"{folder}/{n}.json" for folder in ("snapshots", "undo") for n in repository.document_names(folder)
    )
    if erasing.unchecked.issuperset(here):
        repository.provenance.note_erasing(replace(erasing, done=erasing.done | {PurePath(name).stem}))


def _is_erasure(name: str) -> bool:
    return name.startswith(f"{FOLDER}/")
