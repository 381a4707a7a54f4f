"""Runs `erase`: works out what was named, asks, starts the sweep, and says what is left to do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from backup_tool.apps.registry import APPS
from backup_tool.engine.erase.sweep import Sweep, require_whole
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History
from backup_tool.engine.history.naming import find_chat
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.offsite.erasures import describe_stranded, links_with_erased_text, only_at
from backup_tool.engine.offsite.link import Link, discard_leftovers
from backup_tool.engine.privacy.erasure_state import is_unfinished
from backup_tool.engine.privacy.exclusions import Erasure, Exclusions
from backup_tool.engine.privacy.left_out import NO_OUTLINE
from backup_tool.engine.privacy.masking import ID_LENGTH, fingerprint, preview
from backup_tool.engine.privacy.projects import Projects, with_subagents, without_links
from backup_tool.engine.privacy.withheld import family_of
from backup_tool.engine.views.inventory import without_cross_app_copies
from backup_tool.engine.withhold.folders import folder_meant, related_projects
from backup_tool.engine.withhold.gone_chats import gone_chats_called
from backup_tool.engine.withhold.on_disk import files_with_erased_text
from backup_tool.errors import BadUsage, NotFound
from backup_tool.model.chat import Chat, ChatKey, Store, copy_id
from backup_tool.system.jsontext import Json
from backup_tool.system.secret_scanner import SecretMatch, redact

_SHORTEST_PREFIX = 8


@dataclass(frozen=True)
class Request:
    """The chats, projects and secrets that the user has named for erasing."""

    chats: Sequence[str] = ()
    projects: Sequence[str] = ()
    secrets: Sequence[str] = ()
    dry_run: bool = False


@dataclass
class Erased:
    """What `erase` did, or would do."""

    chats: list[Chat] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)
    """Each secret's preview, by its id."""
    snapshots: int = 0
    """The number that were rewritten or, in a plan, that may have to be."""
    journals: int = 0
    applied: bool = False
    still_on_disk: list[str] = field(default_factory=list)
    """The apps' own files that hold the text."""
    not_erased: list[str] = field(default_factory=list)
    destinations: list[str] = field(default_factory=list)
    """The destinations that hold the text until the next push."""
    other_machines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checked: str = ""
    """After chats were erased, a sentence that says how many of their words were then searched for."""

    def to_json(self) -> Json:
        secrets = [{"id": name, "preview": shown} for name, shown in self.secrets.items()]
        fields = {name: value for name, value in vars(self).items() if name != "checked"}
        return fields | {"chats": [chat.to_json() for chat in self.chats], "secrets": secrets}


def erase(
    history: History,
    request: Request,
    read_secret: Callable[[str], SecretMatch],
    confirm: Callable[[Erased], bool],
) -> Erased:
    """Erase what is named, and finish the earlier erasures. `read_secret` gives the value of a listed one."""
    context, repository = history.context, history.repository
    exclusions = Exclusions(repository)
    if not (request.chats or request.projects or request.secrets or exclusions):
        raise BadUsage("Nothing was chosen.", "Name chats, or give --project or --secret.")
    require_whole(repository)
    # An ignored project must be seen, to be erased from older snapshots.
    choice = _Choice(history.with_nothing_withheld(), exclusions, request, read_secret)
    result = choice.plan()
    if request.dry_run or not confirm(result):
        return result
    if erasure := choice.erasure():
        exclusions.record(repository, erasure)
    discard_leftovers(context)
    sweep = Sweep(context, repository, choice.secrets.values(), choice.folders)
    swept = sweep.run()
    result.applied, result.snapshots, result.journals = True, swept.snapshots, swept.journals
    result.not_erased = swept.not_erased
    result.warnings += dict.fromkeys(swept.warnings)
    result.checked = swept.checked
    with context.progress.stage("Looking at the apps' own files"):
        holders = files_with_erased_text(context, sweep.secrets, swept)
        result.still_on_disk = sorted({*result.still_on_disk, *holders})
    for link in links_with_erased_text(context, repository):
        result.destinations.append(link.address)
        if stranded := only_at(link, repository):
            result.not_erased.append(describe_stranded(link, stranded))
    return result


class _Choice:
    """Finds the chats, folders and secrets that a request stands for."""

    def __init__(
        self,
        history: History,
        exclusions: Exclusions,
        request: Request,
        read_secret: Callable[[str], SecretMatch],
    ) -> None:
        self._history, self._exclusions = history, exclusions
        self._known: dict[ChatKey, Chat] = {}
        self._projects_of: dict[ChatKey, list[str]] = {}
        """Where each chat has been, oldest first."""
        self._originals: dict[ChatKey, ChatKey] = {}
        """For each id that a restore or a sync would give to a copy, the chat that it is made from."""
        self._warnings: list[str] = []
        self.secrets: dict[str, SecretMatch] = {}
        for name in request.secrets:
            self._take_secret(name, read_secret)
        on_disk = self._read_chats() if request.chats or request.projects else []
        self.folders = sorted({folder for name in request.projects for folder in self._folders(name)})
        named = {key for name in request.chats for key in self._named(name)}
        projects = Projects(self.folders)
        now_in = {key for key in self._projects_of if self._last_project(key) in projects}
        ever_in = {key for key, places in self._projects_of.items() if any(p in projects for p in places)}
        going = self._with_related(named | now_in)
        self._moved_out = self._with_related(ever_in - going) - going
        self._chats = [chat for chat in self._known.values() if chat.key in going]
        self._live = [chat for chat in on_disk if chat.key in going]
        for chat in self._known.values():
            if chat.key not in going and (needed := [n for n in chat.needs if (chat.tool, n) in going]):
                raise BadUsage(
                    f"Nothing was erased: {chat.key} goes on from {min(needed)}, and needs its messages.",
                    f"Name {chat.id} too.",
                )

    def plan(self) -> Erased:
        chats = [replace(c, title=redact(c.title)[0]) for c in without_cross_app_copies(self._chats)]
        previews = {name: preview(match.value) for name, match in self.secrets.items()}
        plan = Erased(chats, self.folders, previews, len(self._history.repository.manifests))
        home = self._history.context.machine.home
        plan.still_on_disk = sorted({str(home.joinpath(*chat.store)) for chat in self._live})
        plan.other_machines = list(dict.fromkeys(_other_machines(self._history)))
        others = {places[-1] for places in self._projects_of.values()}
        plan.warnings = self._warnings + [
            f"{place} is {relation}. Its chats stay, unless you erase that project too."
            for place, relation in related_projects(Projects(self.folders), others).items()
            if place in others
        ]
        plan.warnings += self._describe_what_stays_of_them()
        return plan

    def _describe_what_stays_of_them(self) -> Iterator[str]:
        """Name the chats' copies and other folders. Those may have gone on, so the user decides."""
        going, projects = {chat.key for chat in self._chats}, Projects(self.folders)
        for copy, original in self._originals.items():
            if copy in self._known and (copy in going) != (original in going):
                stays, goes = (original, copy) if copy in going else (copy, original)
                yield f"{stays} is another version of {goes}, and shares messages. Name it too, or it stays."
        places = (places for places in self._projects_of.values() if any(p in projects for p in places))
        for place in sorted({place for some in places for place in some if place not in projects}):
            yield (
                f"{place} has had some of these chats too, here or on another machine. What else it has "
                "stays, unless you erase that project too."
            )

    def erasure(self) -> Erasure | None:
        if not (self._chats or self.secrets or self.folders):
            return None
        machine, keys = self._history.context.machine, (chat.key for chat in self._chats)
        values = {name: match.value for name, match in self.secrets.items()}
        erasure = Erasure.of(machine.now_ms(), machine.host_id, keys, values, Projects(self.folders).digests)
        return replace(erasure, moved_out=tuple(sorted(self._moved_out)))

    def _read_chats(self) -> list[Chat]:
        """Note the chats of every snapshot and of the disk, and return the latter."""
        history = self._history
        # This host's come last. That another has a synced chat in its own folder does not mean that it moved.
        own = history.context.machine.host_id
        for manifest in sorted(history.in_order_of_time(), key=lambda each: each.host.id == own):
            self._note(history.inventory(manifest, APPS).chats.values())
        apps = ChatFilter(tuple(history.context.config.tools)).apps
        on_disk = list(Survey(history, apps, mention_not_understood=False).inventory.chats.values())
        self._note(on_disk)
        return on_disk

    def _note(self, chats: Iterable[Chat]) -> None:
        for chat in chats:
            self._known[chat.key] = chat
            self._originals[ChatKey(chat.tool, copy_id(chat))] = chat.key
            places = self._projects_of.get(chat.key, [])
            # What is left of a deleted chat may only guess at its project.
            if chat.project and places[-1:] != [chat.project] and not (places and chat.remnant):
                self._projects_of[chat.key] = [*places, chat.project]

    def _last_project(self, key: ChatKey) -> str:
        """Return where a chat was last. Of another app's chat, a copy may only guess at that."""
        family = (ChatKey(tool, key.id) for tool in family_of(key.tool))
        whole = (each for each in family if each in self._projects_of and not self._known[each].remnant)
        return self._projects_of[next(whole, key)][-1]

    def _with_related(self, keys: set[ChatKey]) -> set[ChatKey]:
        """Return these chats with their subagents and other apps' copies, but no unrelated namesake."""
        found = set()
        for tool in {key.tool for key in keys}:
            family = family_of(tool)
            related = [chat for chat in self._known.values() if chat.tool in family]
            ids = with_subagents(related, {key.id for key in keys if key.tool == tool}, Projects())
            found |= {c.key for c in self._known.values() if c.id in ids and (c.tool in family or c.remnant)}
        return found

    def _take_secret(self, name: str, read_secret: Callable[[str], SecretMatch]) -> None:
        erased = {secret.id for erasure in self._exclusions.erasures for secret in erasure.secrets}
        try:
            match = read_secret(name)
        except NotFound:
            if not any(each.startswith(name.strip().lower()) for each in erased):
                raise
            return
        self.secrets[fingerprint(match.value, self._history.repository.id)[:ID_LENGTH]] = match

    def _named(self, name: str) -> Iterator[ChatKey]:
        """Yield the chat of this name, unless an earlier run has erased it already."""
        # The erased ones count too, so that a prefix never comes to mean another chat.
        keys = self._exclusions.chats - self._known.keys()
        try:
            key = find_chat(name, [*self._known.values(), *map(_bare_chat, keys)], by_title=False)
        except NotFound as error:
            if not (gone := gone_chats_called(name, self._history)):
                self._raise_unless_interrupted(error)
                return
            key = find_chat(name, map(_bare_chat, gone), by_title=False)
            self._known[key] = _bare_chat(key)
        # A nickname such as `db` goes with its chat, and must not then be the start of another's id.
        given = name.strip().lower().removeprefix(f"{key.tool}:")
        if len(given) < min(_SHORTEST_PREFIX, len(key.id)):
            raise BadUsage(
                f"Nothing was erased: {name} is too short to erase by. It matches {key}.",
                f"Give at least {_SHORTEST_PREFIX} characters of an id.",
            )
        yield key

    def _folders(self, name: str) -> set[str]:
        """Return the one folder that is meant, in each spelling that a chat has for it or for one below."""
        known = {place for places in self._projects_of.values() for place in places}
        any_case = self._history.context.machine.os != "linux"
        if not (folder := folder_meant(name, known, any_case=any_case)):
            self._raise_unless_interrupted(
                NotFound(f"No chat is of a project {name}.", "`chatbak projects` lists them.")
            )
            return set()
        spellings = {folder, without_links(folder)}
        here = Projects(spellings, any_case=any_case)
        return spellings | {project for project in known if project in here}

    def _raise_unless_interrupted(self, error: NotFound) -> None:
        """Raise the error, or only warn if an interrupted run may have erased that name already."""
        if not is_unfinished(self._history.repository):
            raise error
        self._warnings.append(f"{error.message} The interrupted run may have erased it.")


def _bare_chat(key: ChatKey) -> Chat:
    """Return a chat of which only the id is known."""
    return Chat(tool=key.tool, id=key.id, store=Store("", ""), outline=NO_OUTLINE, remnant=True)


def _other_machines(history: History) -> Iterable[str]:
    own = history.context.machine.host_id
    hosts = [m.host for m in history.repository.manifests if m.host.id != own and not m.is_imported]
    yield from (host.name for host in hosts if host.id in history.repository.provenance.guests)
    for link in Link.all(history.context):
        if len(link.other_parts) > len({host.id for host in hosts}):
            yield f"each other machine that pushes to {link.address}"
