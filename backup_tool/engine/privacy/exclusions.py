"""Records what the user has erased. The record names chats by their ids, and all else by hashes."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from blake3 import blake3

from backup_tool.engine.privacy.projects import Projects, with_subagents
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.repo.repository import Repository, new_id
from backup_tool.system import records
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant, to_iso

FOLDER = "erasures"
SHOWN, SHORTEST_SHOWN = 4, 24
"""A preview shows this many bytes at each end of a secret that has at least that many."""


class SecretPiece(NamedTuple):
    """Recognises a secret, or one line of a private key, without revealing it."""

    start: str
    """Its first four bytes in hex, which its preview showed too. Empty for a short one."""
    length: int
    hash: str


@dataclass(frozen=True)
class HashedSecret:
    """A secret that is to be masked wherever it turns up."""

    id: str
    """The id under which `secrets` listed it."""
    pieces: tuple[SecretPiece, ...]


class Sighting(NamedTuple):
    """Says whether a chat that nobody named was in an erased project when some snapshot was taken."""

    tool: str
    id: str
    taken: int
    is_inside: bool

    @property
    def key(self) -> ChatKey:
        return ChatKey(self.tool, self.id)


@dataclass(frozen=True)
class Erasure:
    """What one `erase` command was asked to remove, or has learnt. Its id is also the salt of its hashes."""

    id: str
    created: int
    host: str
    chats: tuple[ChatKey, ...] = ()
    secrets: tuple[HashedSecret, ...] = ()
    projects: tuple[str, ...] = ()
    """The `Projects.digests` of the erased folders. They count only in snapshots from before the erasure."""
    moved_out: tuple[ChatKey, ...] = ()
    """The chats that older snapshots have in those projects, but that were in others by then. They stay."""
    sightings: tuple[Sighting, ...] = ()
    """Such a chat is erased by its id, unless a later sighting has it in another project."""

    @classmethod
    def of(
        cls, now: int, host: str, chats: Iterable[ChatKey], secrets: dict[str, bytes], projects: Iterable[str]
    ) -> Self:
        """Make a record from chats, from the values of secrets by their ids, and from digests of folders."""
        salted = cls(new_id(), now, host)
        hidden = tuple(HashedSecret(name, tuple(salted._pieces(value))) for name, value in secrets.items())
        return cls(salted.id, now, host, tuple(sorted(chats)), hidden, tuple(sorted(projects)))

    @classmethod
    def from_json(cls, name: str, fields: Json) -> Self:
        chats = tuple(ChatKey(chat["tool"], chat["id"]) for chat in fields["chats"])
        secrets = records.decode(tuple[HashedSecret, ...], fields["secrets"])
        created = parse_instant(fields["created"]) or 0
        moved_out = tuple(ChatKey(chat["tool"], chat["id"]) for chat in fields.get("moved_out", ()))
        seen = records.decode(tuple[Sighting, ...], fields.get("sightings", ()))
        return cls(name, created, fields["host"], chats, secrets, tuple(fields["projects"]), moved_out, seen)

    def to_json(self) -> Json:
        return {
            "created": to_iso(self.created),
            "host": self.host,
            "chats": [key._asdict() for key in self.chats],
            "secrets": records.encode(self.secrets),
            "projects": self.projects,
            "moved_out": [key._asdict() for key in self.moved_out],
            "sightings": records.encode(self.sightings),
        }

    def hash_of(self, value: bytes) -> str:
        return blake3(value, key=self._key).hexdigest(16)

    @cached_property
    def _key(self) -> bytes:
        return blake3(self.id.encode(), derive_key_context="chatbak erasure 1").digest()

    def _pieces(self, value: bytes) -> Iterator[SecretPiece]:
        lines = [line for line in value.split(b"\n") if len(line) >= SHORTEST_SHOWN]
        for line in lines:
            yield SecretPiece(line[:SHOWN].hex(), len(line), self.hash_of(line))
        if not lines:
            yield SecretPiece("", len(value), self.hash_of(value))


class Exclusions:
    """Every erasure that a repository knows of, whichever machine made it. It is false if there is none."""

    def __init__(self, repository: Repository | None, erasures: Iterable[Erasure] = ()) -> None:
        self.erasures = list(erasures)
        if repository:
            self.erasures += (
                Erasure.from_json(path.stem, fields) for path, fields in repository.documents(FOLDER)
            )

    def __bool__(self) -> bool:
        return bool(self.erasures)

    @property
    def chats(self) -> set[ChatKey]:
        return self.named.union(self.found)

    @property
    def named(self) -> set[ChatKey]:
        """The chats that are erased wherever they move."""
        return {key for erasure in self.erasures for key in erasure.chats}

    @property
    def sightings(self) -> dict[ChatKey, Sighting]:
        """The last sighting of each chat. Of two at one time, that counts which keeps it."""
        every = (sighting for erasure in self.erasures for sighting in erasure.sightings)
        return {each.key: each for each in sorted(every, key=lambda each: (each.taken, not each.is_inside))}

    @property
    def found(self) -> dict[ChatKey, int]:
        """The other chats that are erased, each with the time at which it was seen in an erased project."""
        named = self.named
        return {
            key: each.taken for key, each in self.sightings.items() if each.is_inside and key not in named
        }

    def found_elsewhere(self, tools: Collection[str], chats: Sequence[Chat]) -> set[str]:
        """Return the ids of the `found` chats that are in another project, going by these later versions."""
        if not (found := {key.id: taken for key, taken in self.found.items() if key.tool in tools}):
            return set()
        places = {c.id: c.project for c in chats if c.id in found and c.project and not c.remnant}
        moved = {i for i, place in places.items() if place not in Projects((), self.projects_at(found[i]))}
        moved = with_subagents(chats, moved, Projects()) & found.keys()
        named = {key.id for key in self.named if key.tool in tools}
        return moved - with_subagents(chats, named | (found.keys() - moved), Projects())

    @property
    def has_secrets(self) -> bool:
        return any(erasure.secrets for erasure in self.erasures)

    def ids_in(self, tool: str) -> set[str]:
        """Return the ids of one tool's erased chats."""
        return {key.id for key in self.chats if key.tool == tool}

    def moved_out_in(self, tool: str) -> set[str]:
        """Return the ids of one tool's chats that do not go with an erased project that they were in."""
        return {key.id for erasure in self.erasures for key in erasure.moved_out if key.tool == tool}

    @property
    def lengths(self) -> Counter[int]:
        """The number of secrets, or lines of private keys, of each length."""
        secrets = {secret.id: secret for erasure in self.erasures for secret in erasure.secrets}
        return Counter(piece.length for secret in secrets.values() for piece in secret.pieces)

    def values_in(self, plain: bytes) -> set[bytes]:
        """Return the erased secrets that some text holds, or for a private key its lines.

        A long one is found at the speed of `bytes.find`. Only the scanner can find a short one.
        """
        found: set[bytes] = set()
        for erasure in self.erasures:
            pieces = [piece for secret in erasure.secrets for piece in secret.pieces]
            hashes = {piece.hash for piece in pieces}
            found.update(value for value in _candidates(plain, pieces) if erasure.hash_of(value) in hashes)
        return found

    def are_all_among(self, values: Collection[bytes]) -> bool:
        """Say whether some values include every erased secret, so that no other need be looked for."""
        for erasure in self.erasures:
            known = {erasure.hash_of(part) for value in values for part in (value, *value.split(b"\n"))}
            if any(piece.hash not in known for secret in erasure.secrets for piece in secret.pieces):
                return False
        return True

    def projects_at(self, taken: int) -> set[str]:
        """Return the digests of the project folders that were erased after a snapshot was taken."""
        return {
            digest for erasure in self.erasures if taken <= erasure.created for digest in erasure.projects
        }

    def record(self, repository: Repository, erasure: Erasure) -> None:
        repository.write_document(FOLDER, erasure.id, erasure.to_json())
        self.erasures.append(erasure)


def _candidates(plain: bytes, pieces: Sequence[SecretPiece]) -> Iterator[bytes]:
    for start, length in {(bytes.fromhex(piece.start), piece.length) for piece in pieces if piece.start}:
        position = -1
        while (position := plain.find(start, position + 1)) >= 0:
            yield plain[position : position + length]
    if not all(piece.start for piece in pieces):
        from backup_tool.system.secret_scanner import find_secrets  # slow to import

        yield from (match.value for match in find_secrets(plain))
