"""Prepares a push: it sets a destination up, joins one, or finds one as this machine left it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from backup_tool.engine.context import Context
from backup_tool.engine.offsite.destination import INDEX, Destination
from backup_tool.engine.offsite.keys import key_file_of, lost_key_file, new_link
from backup_tool.engine.offsite.link import Link, remember, remembered_address
from backup_tool.engine.passphrases import Passphrase
from backup_tool.errors import BadUsage, DestinationFailed


@dataclass(frozen=True)
class PushOptions:
    """Where and how to push."""

    address: str | None = None
    """None means the remembered one."""
    passphrase: Passphrase = None
    encrypt: bool = True
    prune: bool = False
    remember: bool = False


def connect(
    context: Context, destination: Destination, options: PushOptions, show_key: Callable[[str], None]
) -> Link:
    """Return this machine's link to a destination, and restore its marker and key file if they are lost."""
    link = destination.link
    if link is None or not _is_the_same(destination, link):
        link = _start(context, destination, options, show_key)
    elif link.public_key and not options.encrypt:
        raise _is_encrypted(destination)
    elif destination.parts[link.part].keys() - {INDEX, *link.objects, *link.pending}:
        context.progress.notice(
            f"Something else has written to this machine's part of {destination.address}, perhaps a clone "
            "of this machine. That part is left as it is, and a new one is started."
        )
        link = Link(link.address, link.public_key, link.locked_key)
    link = replace(link, settings=destination.settings)
    destination.adopt(link)
    link.save(context)
    if not destination.marker_is_intact:
        destination.write_marker()
    if lost := lost_key_file(destination, link):
        destination.write_small(*lost)
    if options.address is not None:
        _remember(context, destination, always=options.remember)
    return link


def _is_the_same(destination: Destination, link: Link) -> bool:
    if link.public_key:
        has_key = key_file_of(link.public_key) in destination.key_files
        return destination.is_encrypted and (has_key or link.part in destination.parts)
    return destination.exists and not destination.is_encrypted


def _start(
    context: Context, destination: Destination, options: PushOptions, show_key: Callable[[str], None]
) -> Link:
    address = destination.address
    if options.address is None:  # an unplugged drive leaves an empty folder, which must not be filled
        raise DestinationFailed(
            f"{address} does not hold what was pushed there. Is its drive connected?",
            "To start again there, name it: `chatbak push DEST`.",
        )
    if destination.sizes and not destination.exists:
        raise DestinationFailed(
            f"{address} is not a chatbak destination, and it is not empty.",
            f"Choose a new folder, such as {address}/chatbak.",
        )
    if not options.encrypt:
        if destination.is_encrypted:
            raise _is_encrypted(destination)
        context.progress.notice(f"Whoever can read {address} can read your chats, and any logins among them.")
        return Link(address, None)
    if destination.exists and not destination.is_encrypted:
        raise BadUsage(f"{address} is not encrypted.", "Add --no-encrypt to use it so, or choose another.")
    return new_link(destination, options.passphrase, show_key)


def _is_encrypted(destination: Destination) -> BadUsage:
    return BadUsage(f"{destination.address} is encrypted.", "Leave out --no-encrypt, or choose another.")


def _remember(context: Context, destination: Destination, *, always: bool) -> None:
    known = None if always else remembered_address(context)
    if known is None:
        remember(context, destination.address)
        if not destination.storage.works_unattended:
            context.progress.notice(
                "Scheduled runs do not see this shell's AWS keys, and chatbak does not store them. "
                "Put them in a profile, in ~/.aws/credentials."
            )
    elif known != destination.address:
        context.progress.notice(f"Scheduled runs go on pushing to {known}. --remember changes that.")
