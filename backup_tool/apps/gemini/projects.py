"""Tells which folder under `tmp` belongs to which project. The names depend on the order of first use."""

import hashlib
import re
from contextlib import suppress
from functools import cached_property

from backup_tool.apps.gemini.layout import MARKER, REGISTRY
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated, PutFile
from backup_tool.model.draft import Draft
from backup_tool.model.places import below, names_in
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.toolkit.fields import object_at

_MARKER_PATH = re.compile(rf"(?:history|tmp)/([^/]+)/{re.escape(MARKER)}")
_SLUG = re.compile(r"[a-z0-9-]+")
_LONGEST_PATH = 1 << 16


class ProjectFolders:
    """Maps between projects and slugs, which are the names of their folders."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def project_of(self, slug: str) -> str | None:
        return self._owners.get(self.successor(slug))

    def successor(self, slug: str) -> str:
        """Return the slug that is in use in place of this one, which is usually itself.

        Early versions named it with a hash of the project's path. Later ones copy that once, and leave it.
        """
        by_hash = (own for own, project in self._owners.items() if project_hash(project) == slug)
        return slug if slug in self._owners else next(by_hash, slug)

    def slug_for(self, project: str | None, earlier: str, draft: Draft) -> str:
        """Return the slug that the client will use for a project that had `earlier` on some machine."""
        project = project or self.project_of(earlier)
        own = [slug for slug, owner in self._owners.items() if project and below(owner, project) == []]
        if own or project is None:
            return next(iter(own), earlier)
        marker, is_claimed = draft.planned(self._tree, f"tmp/{earlier}/{MARKER}"), False
        if isinstance(marker, PutFile) and isinstance(marker.content, Generated):  # from `mark`
            is_claimed = b"".join(marker.content.blocks()) != _encoded(project)
        # The client finds a folder by its marker, so any name that is free will do.
        return f"{earlier}-{project_hash(project)[:8]}" if earlier in self._owners or is_claimed else earlier

    def mark(self, slug: str, project: str, draft: Draft, owner: str) -> None:
        if (path := f"tmp/{slug}/{MARKER}") not in self._tree.files:
            draft.put(self._tree, path, Generated.of(_encoded(project)), owner)

    @cached_property
    def _owners(self) -> dict[str, str]:
        """Return the project of each slug. As for the client, a marker overrules the registry."""
        registered = object_at(self._tree.json_object(REGISTRY), "projects")
        owners = {slug: path for path, slug in registered.items() if isinstance(slug, str)}
        for match in filter(None, map(_MARKER_PATH.fullmatch, sorted(self._tree.files))):
            with suppress(Unreadable), self._tree.open(match[0]) as stream:
                if project := jsontext.decode(stream.read(_LONGEST_PATH)).strip():
                    owners[match[1]] = project
        return {slug: project for slug, project in owners.items() if _SLUG.fullmatch(slug)}


def usual_slug(project: str) -> str:
    name = "".join(names_in(project)[-1:])
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "project"


def _encoded(project: str) -> bytes:
    return project.encode("utf-8", "replace")


def project_hash(project: str) -> str:
    return hashlib.sha256(_encoded(project)).hexdigest()
