"""Tells which chats belong to the erased projects, which no one snapshot can."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from backup_tool.apps.registry import APPS
from backup_tool.engine.privacy.exclusions import Exclusions, Sighting
from backup_tool.engine.privacy.left_out import note_versions
from backup_tool.engine.privacy.projects import Projects, with_subagents
from backup_tool.engine.privacy.withheld import family_of
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository


class Membership:
    """Follows chats through each host's snapshots, for the erasures that one sweep applies."""

    def __init__(self, repository: Repository, exclusions: Exclusions) -> None:
        self._exclusions, self._tables = exclusions, SnapshotTables(repository)
        self._hosts: defaultdict[str, list[Manifest]] = defaultdict(list)
        manifests = sorted(repository.manifests, key=lambda each: not each.is_imported)
        for manifest in manifests:
            self._hosts[manifest.host.id].append(manifest)
        self._orders = list(self._hosts.values())
        """The series of snapshots of which any can show that a chat has moved out."""
        # The host that erased has the last word, as it would have had if the others' snapshots had been here.
        for host in {each.host for each in exclusions.erasures if each.projects} & self._hosts.keys():
            if others := [each for each in manifests if each.host.id != host]:
                self._orders.append(others + self._hosts[host])
        self._moved_out: dict[str, set[str]] = {}

    def news(self, manifests: Sequence[Manifest], known: Exclusions) -> list[Sighting]:
        """Return the projects' chats in these snapshots that no erasure names, and those that have left."""
        news = {each.key: each for each in self._leaving(known)}
        erased, earlier = known.chats, known.sightings
        for each in sorted(self._inside(manifests)):
            if each.key not in erased and (each.key not in earlier or earlier[each.key].taken < each.taken):
                news[each.key] = each
        return sorted(news.values())

    def moved_out_in(self, tool: str, projects: Projects) -> set[str]:
        """Return the ids of the chats that have left an erased project, also unknown to whoever erased it."""
        recorded = self._exclusions.moved_out_in(tool)
        if projects and tool not in self._moved_out:
            found = (self._moved_out_during(manifests, tool) for manifests in self._orders)
            self._moved_out[tool] = recorded.union(*found)
        return self._moved_out.get(tool, recorded)

    def _inside(self, manifests: Sequence[Manifest]) -> Iterator[Sighting]:
        last: dict[ChatKey, int] = {}
        for manifest in manifests:
            if projects := self._projects(manifest):
                for tool in manifest.tools.keys() & APPS.keys():
                    if ids := with_subagents(self._tables.chats(manifest, tool), (), projects):
                        for key in (ChatKey(tool, each) for each in ids - self.moved_out_in(tool, projects)):
                            last[key] = max(last.get(key, 0), manifest.created)
        return (Sighting(*key, taken, is_inside=True) for key, taken in last.items())

    def _leaving(self, known: Exclusions) -> Iterator[Sighting]:
        """Yield the chats that were found in a project, and that some host has had in another since."""
        found = known.found
        for tool in {key.tool for key in found}:
            family, since = (
                family_of(tool),
                {key.id: taken for key, taken in found.items() if key.tool == tool},
            )
            for manifests in self._hosts.values():
                later, last_seen = dict[str, Chat](), dict[str, int]()
                for manifest in (each for each in manifests if each.created > min(since.values())):
                    chats = (chat for name in family for chat in self._tables.changed_chats(manifest, name))
                    newer = [c for c in chats if c.id in since and since[c.id] < manifest.created]
                    note_versions(later, [c for c in newer if not (c.remnant and c.id in later)])
                    last_seen |= {chat.id: manifest.created for chat in newer}
                for chat_id in known.found_elsewhere(family, list(later.values())):
                    yield Sighting(tool, chat_id, last_seen[chat_id], is_inside=False)

    def _moved_out_during(self, manifests: Sequence[Manifest], tool: str) -> set[str]:
        last, of_companions, ever_in = dict[str, Chat](), dict[str, Chat](), set[str]()
        for manifest in manifests:
            projects, chats = self._projects(manifest), self._tables.changed_chats(manifest, tool)
            ever_in.update(chat.id for chat in chats if chat.project in projects)
            # What is left of a deleted chat may only guess at its project.
            note_versions(last, [chat for chat in chats if not (chat.remnant and chat.id in last)])
            for other in family_of(tool)[1:]:
                of_other = self._tables.changed_chats(manifest, other)
                of_companions |= {chat.id: chat for chat in of_other if chat.project and not chat.remnant}
        last |= {name: of_companions.get(name, chat) for name, chat in last.items() if chat.remnant}
        named = {key.id for key in self._exclusions.named if key.tool in family_of(tool)}
        going = with_subagents(last.values(), named, Projects(digests=self._exclusions.projects_at(0)))
        return with_subagents(last.values(), ever_in - going, Projects()) - going

    def _projects(self, manifest: Manifest) -> Projects:
        return Projects(digests=self._exclusions.projects_at(manifest.origin.created))
