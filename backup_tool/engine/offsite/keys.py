"""Makes and opens a destination's keys.

The public key is never stored there, so whoever controls the destination cannot forge an object.
"""

import base64
import hashlib
from collections.abc import Callable
from contextlib import suppress

from backup_tool.engine.offsite.destination import Destination
from backup_tool.engine.offsite.link import Link
from backup_tool.engine.passphrases import Passphrase, obtain
from backup_tool.errors import DestinationDamaged, WrongPassphrase
from backup_tool.system import age


def key_file_of(public_key: str) -> str:
    """Return a name that depends on the key, so that two machines which start at once keep both keys."""
    return f"keys/{hashlib.sha256(public_key.encode()).hexdigest()[:16]}.age"


def secret_keys(destination: Destination, passphrase: Passphrase) -> list[str]:
    """Return the keys that the passphrase opens. The recovery key works in place of the passphrase."""
    if not destination.is_encrypted:
        if destination.link and destination.link.public_key:
            raise DestinationDamaged(
                f"{destination.address} was encrypted when this machine pushed to it, and is not now.",
                "If you set it up again yourself, run `chatbak push DEST --no-encrypt` first.",
            )
        return []
    age.require()
    text = obtain(passphrase, destination.address)
    if recovery_key := age.secret_key_in(text):
        key_file = key_file_of(age.public_key_of(recovery_key))
        if destination.key_files and key_file not in destination.key_files:
            raise WrongPassphrase(f"That recovery key is not the one for {destination.address}.")
        return [recovery_key]
    if not destination.key_files:
        raise DestinationDamaged(
            f"The key file is missing from {destination.address}/keys.",
            "Give the recovery key in place of the passphrase, or push again from a machine that has before.",
        )
    keys = []
    for name in destination.key_files:
        with suppress(age.CannotDecrypt):
            keys.append(age.decrypt_key(destination.read_small(name) or b"", text))
    if not keys:
        raise WrongPassphrase(
            f"The passphrase for {destination.address} is wrong, or its key file was changed.",
            "Try again. The recovery key, which starts with AGE-SECRET-KEY, works in its place.",
        )
    return keys


def new_link(destination: Destination, passphrase: Passphrase, show: Callable[[str], None]) -> Link:
    """Link to an encrypted destination with the key that it has, or else make a new key and show it."""
    locked: bytes | None
    if destination.key_files or destination.parts:
        age.require()
        text = obtain(passphrase, destination.address)
        secret_key = secret_keys(destination, text)[0]
        public_key = age.public_key_of(secret_key)
        locked = destination.read_small(key_file_of(public_key))
        if not (destination.parts or destination.marker_is_intact or age.secret_key_in(text)):
            show(secret_key)  # the push that made it was cut short, perhaps before it could
    else:
        secret_key = age.new_secret_key()
        public_key = age.public_key_of(secret_key)
        locked = age.encrypt_key(secret_key, obtain(passphrase, destination.address, is_new=True))
        destination.write_small(key_file_of(public_key), locked)
        show(secret_key)
    return Link(destination.address, public_key, base64.b64encode(locked).decode() if locked else None)


def lost_key_file(destination: Destination, link: Link) -> tuple[str, bytes] | None:
    """Return the key file's name and content if the destination lacks it or has another."""
    if link.public_key and link.locked_key:
        name, locked = key_file_of(link.public_key), base64.b64decode(link.locked_key)
        if destination.read_small(name) != locked:
            return name, locked
    return None
