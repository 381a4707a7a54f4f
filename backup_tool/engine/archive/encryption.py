"""Encrypts and decrypts archives with age, by the passphrase itself or by a key file that it protects."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from backup_tool.engine.passphrases import Passphrase, obtain
from backup_tool.errors import BadArchive, WrongPassphrase
from backup_tool.system import age, durable
from backup_tool.system.temporary import scratch_folder

IN_MEMORY = 128 << 20
"""A larger archive is encrypted as a stream, for which it needs a key file of its own."""

_UNDER_PASSPHRASE = age.SIGNATURE + b"-> scrypt "


def key_file_of(archive: Path) -> Path:
    return Path(f"{archive}.key")


def encrypt(plain: durable.NewFile, file: durable.NewFile, passphrase: str, target: Path) -> Path | None:
    """Encrypt `plain` into `file`, which is to become `target`. Return the key file, if one was needed."""
    if plain.size <= IN_MEMORY:
        file.write(age.encrypt(plain.path.read_bytes(), passphrase))
        return None
    secret_key, key_file = age.new_secret_key(), key_file_of(target)
    with plain.path.open("rb") as source:
        age.encrypt_stream(source, file, age.public_key_of(secret_key))
    durable.write_file(key_file, age.encrypt_key(secret_key, passphrase))
    return key_file


@contextmanager
def open_archive(archive: Path, passphrase: Passphrase, cache: Path) -> Iterator[BinaryIO]:
    """Open an archive for reading. An encrypted one is first decrypted into a scratch folder."""
    with archive.open("rb") as source:
        if source.read(len(age.SIGNATURE)) != age.SIGNATURE:
            yield source
            return
    age.require()
    text = obtain(passphrase, str(archive))
    with scratch_folder(cache) as scratch:
        try:
            with durable.NewFile(scratch / "plain") as plain:
                _decrypt(archive, plain, text)
        except age.CannotDecrypt:
            raise WrongPassphrase(
                f"The passphrase for {archive} is wrong, or the file was changed.", "Nothing was imported."
            ) from None
        with plain.path.open("rb") as source:
            yield source


def _decrypt(archive: Path, plain: durable.NewFile, passphrase: str) -> None:
    with archive.open("rb") as source:
        is_under_passphrase = source.read(len(_UNDER_PASSPHRASE)) == _UNDER_PASSPHRASE
        source.seek(0)
        if is_under_passphrase:
            if archive.stat().st_size > 2 * IN_MEMORY:
                hint = "Decrypt it with `age -d`, and import the result."
                raise BadArchive(f"{archive} is too large to decrypt in memory.", hint)
            plain.write(age.decrypt(source.read(), passphrase))
        elif secret_key := age.secret_key_in(passphrase):
            age.decrypt_stream(source, plain, [secret_key])
        elif (key_file := key_file_of(archive)).is_file():
            age.decrypt_stream(source, plain, [age.decrypt_key(key_file.read_bytes(), passphrase)])
        else:
            raise BadArchive(f"{archive} needs its key file.", f"Put that at {key_file}.")
