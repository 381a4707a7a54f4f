"""The commands for nicknames and tags."""

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import name_to_type, print_chosen, table
from backup_tool.cli.options import Command, Group, library_options, semantic_option
from backup_tool.errors import BadUsage
from backup_tool.system.plaintext import count
from backup_tool.wording import heading, title

if TYPE_CHECKING:
    from backup_tool import Entry
    from backup_tool.library.labelling import Tagging

_words_argument = click.argument("words", metavar="[CHAT] TAG...", nargs=-1, required=True)
_chat_option = click.option(
    "--chat", "chats", multiple=True, metavar="CHAT", help="This chat. It can be repeated."
)


@click.command("nickname", cls=Command)
@click.argument("chat", required=False)
@click.argument("name", required=False)
@click.option("--remove", is_flag=True, help="Take the chat's nickname away.")
def nickname(console: Console, chat: str | None, name: str | None, remove: bool) -> None:
    """Give a chat a name to use in place of its id.

    With no arguments, this lists the nicknames.

    \b
    Example:
      chatbak nickname 3f2a91c4 login-bug
      chatbak nickname login-bug --remove
      chatbak nickname
    """
    only_lists = chat is None and not remove
    sets = name is not None and not remove
    removes = chat is not None and name is None and remove
    if not (only_lists or sets or removes):
        raise click.UsageError("Give a chat with either a name or --remove, or nothing to list the names.")
    chatbak = console.chatbak()
    if chat is None:
        entries = [entry for entry in chatbak.chats(everywhere=True) if entry.nickname]
    else:
        entries = [chatbak.set_nickname(chat, name)]
    console.json({"chats": [entry.to_json() for entry in entries]})
    if chat is not None:
        state = f"is now {entries[0].nickname}" if name else "has no nickname now"
        console.summary(f'"{title(entries[0].chat)}" {state}.')
    elif entries:
        rows = sorted((e.nickname or "", e.chat.tool, e.chat.id, title(e.chat)) for e in entries)
        table(console, ("NICKNAME", "TOOL", "ID", "TITLE"), rows)
    else:
        console.summary("No chat has a nickname.")


@click.group("tag", cls=Group)
def tag(_console: Console) -> None:
    """Group chats with tags.

    \b
    Example:
      chatbak tag add 3f2a91c4 auth bug
      chatbak chats --tag auth
    """


@tag.command("add")
@_words_argument
@_chat_option
@library_options
def add(console: Console, words: tuple[str, ...], chats: tuple[str, ...], **where: Any) -> None:
    """Add tags to chats.

    The first word names the chat. With --chat or a filter, every word is a tag.

    \b
    Example:
      chatbak tag add 3f2a91c4 auth bug
      chatbak tag add client-work --project ~/code/shop
    """
    chatbak = console.chatbak()
    if len(words) > 1 and not chats and any(where.values()):
        _refuse_a_chat(words[0], chatbak.chats(everywhere=True, **where))
    _change_tags(console, "Added to", chatbak.add_tags, words, chats, where)


@tag.command("remove")
@_words_argument
@_chat_option
@library_options
def remove(console: Console, words: tuple[str, ...], chats: tuple[str, ...], **where: Any) -> None:
    """Take tags off chats.

    The first word names the chat. With --chat or a filter, every word is a tag.

    \b
    Example:
      chatbak tag remove 3f2a91c4 bug
      chatbak tag remove bug --tagged
    """
    _change_tags(console, "Removed from", console.chatbak().remove_tags, words, chats, where)


@tag.command("list")
@click.argument("chats", metavar="[CHAT]...", nargs=-1)
@library_options
def list_tags(console: Console, chats: tuple[str, ...], **where: Any) -> None:
    """List the tags in use, or those of some chats.

    \b
    Example:
      chatbak tag list --project .
    """
    tags = console.chatbak().tags(chats, **where)
    console.json({"tags": [{"tag": name, "chats": number} for name, number in tags.items()]})
    table(console, ("CHATS", "TAG"), [(f"{number:,}", name) for name, number in tags.items()], right=(0,))
    if not tags:
        console.summary("No tags.")


@tag.command("suggest")
@click.argument("chats", metavar="[CHAT]...", nargs=-1)
@library_options
@semantic_option
@click.option(
    "--limit", type=click.IntRange(min=1), default=5, metavar="N", help="Tags for each chat. 5 by default."
)
def suggest(console: Console, chats: tuple[str, ...], **options: Any) -> None:
    """Suggest tags, and change nothing.

    Your tags on similar chats come first, and then the chat's own keywords. With --semantic,
    a cluster of untagged chats gets a topic instead. To accept tags, run the command below them.

    \b
    Example:
      chatbak tag suggest 3f2a91c4
      chatbak tag suggest --semantic
    """
    found = console.chatbak().suggest_tags(chats, **options)
    console.json({"chats": [each.to_json() for each in found]})
    alike = defaultdict[tuple[str, ...], list["Entry"]](list)
    for each in found:
        if each.tags:
            alike[each.tags].append(each.entry)
    for tags, entries in alike.items():
        for entry in entries:
            console.line((heading(entry), "bold"))
        if len(entries) == 1:
            words = [name_to_type(entries[0]), *tags]
        else:
            words = [*tags, *(word for entry in entries for word in ("--chat", name_to_type(entry)))]
        console.line("  ", console.command("tag", "add", *words))
    if not alike:
        console.summary("There is nothing to suggest.")


def _refuse_a_chat(word: str, entries: list["Entry"]) -> None:
    """Refuse `tag add CHAT bug --tool cursor`, whose author does not mean to tag every Cursor chat."""
    if any(e.has_id(word) or word.casefold() == (e.nickname or "").casefold() for e in entries):
        raise BadUsage(
            f"{word} names a chat, but with a filter it would become a tag of every chat that passes.",
            f"Leave the filter out to tag that chat, or write '#{word}' if it is meant as a tag.",
        )


def _change_tags(
    console: Console,
    done: str,
    change: Callable[..., "Tagging"],
    words: tuple[str, ...],
    chats: tuple[str, ...],
    where: dict[str, Any],
) -> None:
    if not chats and not any(where.values()):
        chats, words = words[:1], words[1:]
    result = change(words, chats, **where)
    console.json(result.to_json())
    if result.chats:
        same = len(result.chats) - result.changed
        console.summary(
            f"{done} {count(result.changed, 'chat')}: {', '.join(words)}.",
            f" {same:,} needed no change." if same else "",
        )
        if chats:
            print_chosen(console, [entry.chat for entry in result.chats])
    else:
        console.summary("No chat matches.")
