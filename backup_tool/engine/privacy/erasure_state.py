"""Tells how far a repository's erasures have been carried out, from what `Provenance` stores."""

from collections.abc import Collection
from dataclasses import replace

from backup_tool.engine.privacy.exclusions import FOLDER
from backup_tool.repo.repository import Repository

UNFINISHED = "An erasure was interrupted, or was begun on another machine. Run `chatbak erase` to finish it."
TAINTED = "Some erased text is still in the repository. `chatbak erase` names the files."


def is_unfinished(repository: Repository) -> bool:
    """Say whether some erasure has not been applied to all that is here."""
    erasing = repository.provenance.erasing
    return bool(set(repository.document_names(FOLDER)) - erasing.done or erasing.unchecked)


def retired_files(repository: Repository) -> set[str]:
    """Return the names of the documents and packs that `erase` has replaced, here or elsewhere."""
    return repository.replaced_documents() | repository.provenance.erasing.retired


def expect_arrivals(repository: Repository, names: Collection[str]) -> None:
    """Note files that are about to come from elsewhere, if they can hold erased text."""
    coming = {name.removeprefix(f"{FOLDER}/").removesuffix(".json") for name in names if _is_erasure(name)}
    if not (coming or repository.document_names(FOLDER)):
        return
    erasing = repository.provenance.erasing
    done = erasing.done
    if not (repository.manifests or repository.document_names("undo")):  # nothing is here to erase from
        done |= coming
    unchecked = erasing.unchecked.union(name for name in names if not _is_erasure(name))
    repository.provenance.note_erasing(replace(erasing, done=done, unchecked=unchecked))


def _is_erasure(name: str) -> bool:
    return name.startswith(f"{FOLDER}/")
