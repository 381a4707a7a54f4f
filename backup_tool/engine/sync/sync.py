"""`sync`: push, pull, and merge the other machines' chats. The caller has just taken a snapshot."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial

from backup_tool.engine.context import Context
from backup_tool.engine.history.history import History
from backup_tool.engine.offsite.destination import Destination, open_destination
from backup_tool.engine.offsite.keys import secret_keys
from backup_tool.engine.offsite.pull import pull_news
from backup_tool.engine.offsite.push import PushOptions, push
from backup_tool.engine.passphrases import Passphrase
from backup_tool.engine.restore.relink import as_project
from backup_tool.engine.run_record import note_sync
from backup_tool.engine.sync.merge import COMMAND, merge
from backup_tool.engine.sync.state import SyncState
from backup_tool.engine.write.plan import Approval, Plan
from backup_tool.engine.write.waiting import run_when_free
from backup_tool.errors import DestinationDamaged, KeychainFailed
from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository
from backup_tool.system import keychain
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class SyncOptions:
    """Where to sync, and which settings to remember from now on."""

    address: str | None = None
    """None means that of the last sync, or else the one that `push` remembers."""
    passphrase: Passphrase = None
    encrypt: bool = True
    mapping: Mapping[str, str] = field(default_factory=dict)
    """The folder here for each of another machine. An empty one forgets the mapping."""
    scheduled: bool | None = None
    """Whether scheduled runs sync too. None leaves that as it is."""
    show_recovery_key: Callable[[str], None] = lambda _key: None


@dataclass(frozen=True)
class Synced:
    """What a sync sent, fetched and merged."""

    plan: Plan
    destination: str
    sent_bytes: int
    fetched_bytes: int
    mapping: Mapping[str, str]
    """All that are remembered."""
    scheduled: bool
    recovery_key: str | None
    """Set only by the sync that made the key."""

    def to_json(self) -> Json:
        return self.plan.to_json() | {name: value for name, value in vars(self).items() if name != "plan"}


def sync(context: Context, options: SyncOptions, approval: Approval) -> Synced:
    """Sync with a destination. A dry run only fetches, as no plan can be made without that."""
    state, dry_run = SyncState.load(context), approval.dry_run
    if options.scheduled is False and not dry_run:  # first, as the destination may be gone for good
        state = _stop_scheduling(context, state)
    typed = {as_project(old): new and as_project(new) for old, new in options.mapping.items()}
    state = replace(state, mapping={old: new for old, new in (state.mapping | typed).items() if new})
    options = replace(options, passphrase=_asking_once(options.passphrase))
    sending = PushOptions(options.address, options.passphrase, options.encrypt, usual=state.destination)
    pushes, plan, fetched = [], Plan(COMMAND), 0

    if (files := _files_in(context)) and not dry_run:
        pushes.append(push(context, sending, options.show_recovery_key))
    with open_destination(context, options.address, state.destination) as destination:
        if not (dry_run and options.address):
            destination.require_exists()
        get_keys = cache(partial(_keys, context, destination, options, state))
        if not dry_run:
            state = _remember(context, state, destination, get_keys if options.scheduled else None)
        try:
            fetched = pull_news(context, destination, get_keys).bytes
        except DestinationDamaged as error:  # what did arrive is whole
            plan.leave_undone(error.message_and_hint)
    if Repository.exists(context.repo_path):
        plan.merge(run_when_free(context, approval, partial(_merge, context, state)))
    if not dry_run and _files_in(context) != files:  # the others must learn of new clones and copies
        pushes.append(push(context, sending, options.show_recovery_key))
    if not dry_run:
        note_sync(context)
    sent, recovery_key = sum(each.bytes for each in pushes), pushes[0].recovery_key if pushes else None
    return Synced(plan, destination.address, sent, fetched, state.mapping, state.is_scheduled, recovery_key)


def _merge(context: Context, state: SyncState, approval: Approval) -> Plan:
    with context.repository(Access.READ if approval.dry_run else Access.WRITE) as repository:
        # Another sync may have run while this one waited for an app, or for the lock.
        state = replace(state, received=SyncState.load(context).received)
        return merge(History(context, repository), state, approval)


def _files_in(context: Context) -> set[str]:
    """Return the names of the repository's files, or none if it has no snapshot to push."""
    with context.repository_if_any() as repository:
        return set(repository.immutable_files()) if repository and repository.manifests else set()


def _asking_once(passphrase: Passphrase) -> Passphrase:
    """Return a passphrase that the user types only once, although a first sync both pushes and pulls."""
    if not callable(passphrase):
        return passphrase
    answers: list[str] = []

    def ask(is_new: bool) -> str:
        if not answers:
            answers.append(passphrase(is_new))
        return answers[0]

    return ask


def _keys(context: Context, destination: Destination, options: SyncOptions, state: SyncState) -> list[str]:
    """Return the destination's keys, from the keychain if they are there and no passphrase was given."""
    is_stored = state.has_key and state.destination == destination.address and destination.is_encrypted
    if is_stored and not (options.scheduled or isinstance(options.passphrase, str)):
        try:
            if keys := keychain.load(_entry(context)):
                return keys.split()
            raise KeychainFailed("The keychain has lost chatbak's key.", "Run `chatbak sync --schedule`.")
        except KeychainFailed:
            if options.passphrase is None:
                raise
    return secret_keys(destination, options.passphrase)


def _remember(
    context: Context, state: SyncState, destination: Destination, get_keys: Callable[[], list[str]] | None
) -> SyncState:
    """Save the settings. Given a way to the keys, also turn scheduled syncing on."""
    if state.is_scheduled and state.destination != destination.address:
        state = _stop_scheduling(context, state)
        if not get_keys:
            context.progress.notice("Scheduled syncing is off, as DEST has changed. Add --schedule.")
    state = replace(state, destination=destination.address)
    state.save(context)
    if get_keys:
        if keys := get_keys():
            keychain.store(_entry(context), " ".join(keys))
        state = replace(state, is_scheduled=True, has_key=bool(keys))
        state.save(context)
    return state


def _stop_scheduling(context: Context, state: SyncState) -> SyncState:
    state = replace(state, is_scheduled=False)
    state.save(context)  # even if the keychain is locked
    note_sync(context)
    if state.has_key:
        keychain.remove(_entry(context))
        state = replace(state, has_key=False)
        state.save(context)
    return state


def _entry(context: Context) -> str:
    """Return the name of the keychain's entry, which is one for each home and repository."""
    return f"sync-{context.run_folder.name}"
