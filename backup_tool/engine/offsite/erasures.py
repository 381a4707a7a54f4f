"""Works out from this machine's own notes which destinations still hold erased text."""

from collections.abc import Iterator

from backup_tool.engine.context import Context
from backup_tool.engine.offsite.link import Link
from backup_tool.engine.privacy.erasure_state import TAINTED, UNFINISHED, is_unfinished, retired_files
from backup_tool.repo.repository import Repository, is_pack_name


def only_at(link: Link, repository: Repository) -> list[str]:
    """Return the snapshots, journals and labels in this machine's part that `erase` has not seen."""
    absent = (link.objects.keys() | link.pending.keys()) - repository.immutable_files().keys()
    return sorted(
        name
        for name in absent - retired_files(repository)
        if name.startswith(("snapshots/", "undo/", "labels/")) and name.count(".") == 1
    )


def describe_stranded(link: Link, names: list[str]) -> str:
    return (
        f"{link.address} has snapshots or journals that are not here, and they can still hold erased text "
        f"({len(names):,} in all). Run `chatbak pull`, which erases from them, and then `chatbak push`. "
        "If `chatbak prune` removed them, `chatbak push --prune` deletes them instead."
    )


def links_with_erased_text(context: Context, repository: Repository) -> Iterator[Link]:
    """Yield the destinations at which this machine's part has not caught up with its erasures."""
    if not (done := repository.provenance.erasing.done):
        return
    retired = retired_files(repository)
    for link in Link.all(context):
        held = link.objects.keys() | link.pending.keys()
        old = (name for name in held & retired if not (repository.path / name).exists())
        if any(old) or (not done <= link.erased and any(map(is_pack_name, held))):
            yield link


def still_to_erase(context: Context, repository: Repository) -> Iterator[str]:
    """Yield what the user has yet to do before all erased text is gone."""
    if is_unfinished(repository):
        yield UNFINISHED
    elif repository.provenance.erasing.tainted:
        yield TAINTED
    for link in links_with_erased_text(context, repository):
        if stranded := only_at(link, repository):
            yield describe_stranded(link, stranded)
        else:
            yield f"{link.address} still holds erased text. Run `chatbak push {link.address}`."
