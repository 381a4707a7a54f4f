"""Knows the layout of a destination, and moves single objects to and from it."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from backup_tool.engine.context import Context
from backup_tool.engine.offsite.link import Link, Receipt, remembered_address, scratch_for_transfers
from backup_tool.engine.privacy.erasure_state import retired_files
from backup_tool.errors import (
    BadUsage,
    DestinationDamaged,
    MissingExtra,
    NewerFormat,
    NotFound,
    RepositoryDamaged,
)
from backup_tool.progress import Progress
from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.frames import pack_is_intact
from backup_tool.repo.repository import Repository, is_document_name, is_pack_name, new_id
from backup_tool.system import age, durable
from backup_tool.system.jsontext import Json
from backup_tool.system.storage.folder import Folder
from backup_tool.system.storage.storage import BLOCK, S3_SCHEME, Storage

MARKER = "chatbak-destination.json"
INDEX = "index.json"
_KEY = re.compile(r"keys/[0-9a-f]{16}\.age")
_OBJECT = re.compile(r"parts/([0-9a-f]{16})/(.+?)(\.age)?")
_BUCKET = re.compile(r"s3://([\w.-]+)(/.*)?", re.IGNORECASE | re.ASCII)


class Offer(NamedTuple):
    """One file that can be fetched from one part of a destination."""

    part: str
    name: str
    receipt: Receipt | None
    """None if the part's index does not have it yet."""
    size: int


class Destination:
    """A folder or bucket that is pushed to, as it was listed when it was opened.

    Each machine writes only in its own part of it. An object is a file of the repository, usually encrypted.
    """

    def __init__(self, storage: Storage, scratch: Path, link: Link | None, settings: dict[str, str]) -> None:
        self.storage, self.address, self.link, self.settings = storage, storage.address, link, settings
        self._scratch = scratch
        self.sizes = storage.sizes()
        self.key_files = sorted(filter(_KEY.fullmatch, self.sizes))
        self.parts: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """The size of each object, by part and by the name of its file."""
        self.is_encrypted = bool(self.key_files)
        for match in filter(None, map(_OBJECT.fullmatch, self.sizes)):
            if match[2] == INDEX or is_pack_name(match[2]) or is_document_name(match[2]):
                self.parts[match[1]][match[2]] = self.sizes[match[0]]
                self.is_encrypted |= bool(match[3])
        self.exists = bool(self.parts or self.key_files or MARKER in self.sizes)
        self.marker_is_intact = self._read_marker()

    def require_exists(self) -> None:
        if not self.exists:
            hint = "Check the name, and connect its drive."
            raise NotFound(f"Nothing has been pushed to {self.address}.", hint)

    def unknown_to(self, repository: Repository) -> set[str]:
        """Return the files that a repository lacks, and has not pruned or erased. This needs no key."""
        there = {name for sizes in self.parts.values() for name in sizes} - {INDEX}
        return (
            there
            - repository.immutable_files().keys()
            - repository.provenance.pruned
            - retired_files(repository)
        )

    def object_name(self, part: str, name: str) -> str:
        suffix = ".age" if self.is_encrypted else ""
        return f"parts/{part}/{name}{suffix}"

    def where(self, part: str, name: str) -> str:
        return f"{self.address}/{self.object_name(part, name)}"

    @contextmanager
    def temporary(self) -> Iterator[Path]:
        path = self._scratch / new_id()
        try:
            yield path
        finally:
            durable.discard(path)

    def adopt(self, link: Link) -> None:
        """Write as this link says from now on. An empty destination does not say whether to encrypt."""
        self.is_encrypted = link.public_key is not None

    def read_small(self, name: str) -> bytes | None:
        with self.temporary() as path:
            return path.read_bytes() if self.storage.get(name, path) else None

    def write_small(self, name: str, data: bytes) -> None:
        with self.temporary() as path:
            durable.write_file(path, data)
            self.storage.put(name, path)

    def write_marker(self) -> None:
        with self.temporary() as path:
            write_document(path, {"encrypted": self.is_encrypted})
            self.storage.put(MARKER, path)

    def holds(self, part: str, name: str, receipt: Receipt) -> bool:
        """Read an object back, and say whether it matches its receipt. This needs no key."""
        with self.temporary() as path:
            return self.storage.get(self.object_name(part, name), path) and Receipt.of(path) == receipt

    def fetch(self, offer: Offer, keys: list[str], target: Path) -> None:
        """Download, check and decrypt one file."""
        with self.downloaded(offer) as stored:
            self.unseal(offer, stored, keys, target)

    @contextmanager
    def downloaded(self, offer: Offer) -> Iterator[Path]:
        """Yield a temporary copy of an object, as it is stored."""
        with self.temporary() as path:
            if not self.storage.get(self.object_name(offer.part, offer.name), path):
                raise DestinationDamaged(f"{self.where(offer.part, offer.name)} is missing.")
            yield path

    def unseal(self, offer: Offer, stored: Path, keys: list[str], target: Path) -> None:
        """Check and decrypt a downloaded object. With no receipt, it has only its own checksums to go by."""
        where = self.where(offer.part, offer.name)
        with durable.NewFile(target) as file:
            if offer.receipt and Receipt.of(stored) != offer.receipt:
                raise DestinationDamaged(f"{where} is not what was pushed: it was changed or swapped.")
            with stored.open("rb") as source:
                try:
                    if self.is_encrypted:
                        age.decrypt_stream(source, file, keys)
                    else:
                        shutil.copyfileobj(source, file, BLOCK)
                except age.CannotDecrypt:
                    raise DestinationDamaged(f"{where} was changed, or is for another key.") from None
            file.finish(flush_drive=True)
            if not is_intact(offer.name, target, where):
                raise DestinationDamaged(f"{where} does not hold what its name says.")

    def offers(self, keys: list[str], progress: Progress) -> tuple[list[Offer], dict[str, str]]:
        """Return every file that is there or in an index, and what is wrong with each part's index."""
        offers, faults = [], {}
        for part, sizes in sorted(self.parts.items()):
            if INDEX not in sizes and not any(map(is_document_name, sizes)):
                progress.notice(f"The first push to {self.address}/parts/{part} has not finished.")
                continue
            try:
                index = self._read_index(part, keys)
            except DestinationDamaged as error:
                index, faults[part] = {}, error.message
            for name in sorted((index.keys() | sizes.keys()) - {INDEX}):
                offers.append(Offer(part, name, index.get(name), sizes.get(name, 0)))
        return offers, faults

    def _read_index(self, part: str, keys: list[str]) -> dict[str, Receipt]:
        with self.temporary() as path:
            self.fetch(Offer(part, INDEX, None, 0), keys, path)
            fields = read_document(path)
        if fields.get("part") != part:
            raise DestinationDamaged(f"{self.where(part, INDEX)} was swapped with another part's.")
        # A later chatbak may push kinds of files that this one has no use for.
        known = (name for name in fields["objects"] if is_pack_name(name) or is_document_name(name))
        return {name: Receipt(*fields["objects"][name]) for name in known}

    def _read_marker(self) -> bool:
        with self.temporary() as path:
            found = MARKER in self.sizes and self.storage.get(MARKER, path)
            fields = _document(path, f"{self.address}/{MARKER}") if found else None
        self.is_encrypted |= bool(fields and fields.get("encrypted"))
        return fields is not None


def seal(source: Path, target: Path, public_key: str | None) -> Receipt:
    """Write the object for a file, encrypted if there is a key, and return its receipt."""
    with source.open("rb") as stream, durable.NewFile(target) as file:
        if public_key:
            age.encrypt_stream(stream, file, public_key)
        else:
            shutil.copyfileobj(stream, file, BLOCK)
    return Receipt.of(target)


def is_intact(name: str, path: Path, where: str) -> bool:
    """Say whether a repository file passes its own checksums."""
    if is_pack_name(name):
        return pack_is_intact(path)
    fields = _document(path, where, name)
    return fields is not None and (not name.startswith("snapshots/") or Path(name).stem == fields.get("id"))


@contextmanager
def open_destination(context: Context, given: str | None, usual: str | None = None) -> Iterator[Destination]:
    """Open the named destination, else the `usual` or remembered one. The lock guards only local notes."""
    address = usual or remembered_address(context) if given is None else _address_of(given, context.repo_path)
    if address is None:
        raise BadUsage(
            "No destination is remembered for this repository.", "Name a folder, or s3://bucket/prefix."
        )
    with scratch_for_transfers(context) as scratch:
        link = Link.load(context, address)
        if address.startswith(S3_SCHEME):
            saved = link.settings if link else {}
            bucket, settings = _open_bucket(address, saved, is_named=bool(given) or not link)
            with closing(bucket):
                yield Destination(bucket, scratch, link, settings)
        else:
            yield Destination(Folder(Path(address)), scratch, link, {})


def _open_bucket(address: str, saved: dict[str, str], *, is_named: bool) -> tuple[Storage, dict[str, str]]:
    """Return a bucket, and the AWS settings with which it was opened."""
    try:
        from backup_tool.system.storage import aws, bucket
    except ImportError as error:
        raise MissingExtra("An s3:// destination", error.name or "botocore", "remote") from error
    # A shell that is set up for another account must not redirect a plain `chatbak push`.
    current = aws.settings_in(os.environ)
    settings = saved | {name: value for name, value in current.items() if is_named or name == "AWS_CA_BUNDLE"}
    return bucket.Bucket(address, aws.Account(settings, os.environ)), settings


def _address_of(given: str, repository: Path) -> str:
    if match := _BUCKET.fullmatch(given.strip()):
        return S3_SCHEME + "/".join([match[1], *filter(None, (match[2] or "").split("/"))])
    if not given.strip() or re.match(r"\s*[A-Za-z][\w+.-]+:/", given):
        raise BadUsage(f"`{given}` is not a destination.", "Name a folder, or s3://bucket/prefix.")
    folder = os.path.abspath(os.path.expanduser(given))
    there, here = Path(os.path.realpath(folder)), Path(os.path.realpath(repository))
    if there.is_relative_to(here) or here.is_relative_to(there):
        raise BadUsage(f"{folder} overlaps the repository, {repository}.", "Choose a folder on another disk.")
    return folder


def _document(path: Path, where: str, name: str = "") -> Json | None:
    try:
        return read_document(path, name)
    except RepositoryDamaged:
        return None
    except NewerFormat as error:
        raise NewerFormat(where, error.found, error.known) from None
