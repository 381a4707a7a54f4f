"""Gets a chat ready to go on, in one of three ways.

- In its own app, it is only restored if it is lost.
- An app that chatbak can add chats to gets a new one, with the text of the first.
- For any other app, that text goes into a hand-over file, which the user attaches.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History
from backup_tool.engine.restore.relink import relocation_for
from backup_tool.engine.restore.restore import restore
from backup_tool.engine.restore.selection import RestoreRequest
from backup_tool.engine.write.new_chat import COMMAND, add_chat
from backup_tool.engine.write.plan import Approval, Plan
from backup_tool.errors import BadUsage, NotFound
from backup_tool.library.cache import handover_folder
from backup_tool.library.entry import Entry
from backup_tool.library.export.export import file_name
from backup_tool.library.export.formats import as_handover, title_of
from backup_tool.library.files import in_project, read_uses
from backup_tool.library.handover.continuation import Continuation
from backup_tool.library.handover.fitting import DEFAULT_BUDGET, fit, require_usable
from backup_tool.library.library import Library
from backup_tool.library.transcript import Transcript, Trim
from backup_tool.model.message import Message
from backup_tool.model.new_chat import Exchange, NewChat
from backup_tool.repo.lock import Access
from backup_tool.system import durable


def continue_chat(
    context: Context, name: str, tool: str | None, budget: int | None, approval: Approval
) -> Continuation:
    """Get the named chat ready in `tool`, or in its own app. With a `budget`, even that gets a new chat."""
    chosen = select_apps([tool])[0] if tool else None
    if budget is not None:
        require_usable(budget)
    with _library(context) as library:
        entry = library.find(name, traces=True)
        chat, app = entry.chat, chosen or APPS[entry.chat.tool]
        if app.allow_list.takes_any_file:
            raise BadUsage(f"`{app.name}` is not an app, so no chat can go on there.", "Name one with --in.")
        can_reopen = not chat.remnant and chat.relation != "subagent"
        is_reopened = app.name == chat.tool and can_reopen and budget is None
        read = None if is_reopened else _read(library, entry, budget or DEFAULT_BUDGET)
    if read is None:
        return _reopen(context, entry, approval)
    transcript, exchanges = read
    result = Continuation(transcript.entry, app.name, Plan(COMMAND), cuts=transcript.cuts)
    if app.chat_format.plan_new_chat:
        return _as_new_chat(context, result, exchanges, approval)
    return _as_file(context, result, exchanges, dry_run=approval.dry_run)


@contextmanager
def _library(context: Context) -> Iterator[Library]:
    with context.repository_if_any() as repository, closing(Library(History(context, repository))) as library:
        yield library


def _reopen(context: Context, entry: Entry, approval: Approval) -> Continuation:
    """Restore a chat unless it is whole on the disk, and find it where the restore has put it."""
    key, plan = entry.chat.key, Plan(COMMAND)
    if not (entry.loss or entry.snapshot):
        return _opening(context, Continuation(entry, key.tool, plan), entry)
    snapshot = entry.snapshot.id if entry.snapshot and entry.standing == "elsewhere" else None
    only = ChatFilter(chats=(str(key),))
    request = RestoreRequest(snapshot, only, overwrite=False, deep=False, host=None, mapping={})
    with context.repository(Access.READ if approval.dry_run else Access.WRITE) as repository:
        plan = restore(History(context, repository), request, approval)
    result = Continuation(entry, key.tool, plan)
    if plan.changes and not plan.applied:
        return result
    with _library(context) as library:
        on_disk = library.entries("now", ChatFilter((key.tool,)))
    found = next((each for each in on_disk if each.chat.key == key and not each.chat.remnant), None)
    return _opening(context, result, found) if found else result


def _opening(context: Context, result: Continuation, entry: Entry) -> Continuation:
    """Add to a result how to open a chat that is on the disk."""
    chat, advice = entry.chat, ""
    app, folder = APPS[chat.tool], chat.project if chat.project and os.path.isdir(chat.project) else None
    if not entry.resume_command:
        advice = f"Open {chat.project or 'its project'} in {app.title}, and choose the chat from its history."
        if chat.listed is False:
            advice += " It is hidden there until you run `chatbak doctor --fix`."
    elif chat.project and not folder:
        advice = f"Its project, {chat.project}, is not here. If it moved, run `chatbak relink OLD NEW`."
    elif context.machine.other_home:
        advice = f"The chat is in {context.machine.home}, so {app.title} must run with that as its home."
    return replace(result, id=chat.id, resume=entry.resume_command, folder=folder, advice=advice)


def _read(library: Library, entry: Entry, budget: int) -> tuple[Transcript, list[Exchange]]:
    """Return a chat's text, masked and fitted, with the transcript that counts what it lacks."""
    chat = entry.chat
    # The library shows a withheld chat if a fork needs it, or if only its tool calls tell its project.
    if chat.id in library.history.withheld.ids_in(chat.tool, [chat], are_current=not entry.snapshot):
        raise NotFound(
            f"{chat.key} is ignored or erased, so it is not handed over.",
            "`chatbak ignore` lists the ignored projects.",
        )
    entry = replace(entry, files=in_project(chat, read_uses(_all_messages(library, entry))))
    with closing(Transcript(entry, _all_messages(library, entry), Trim(thinking=False))) as transcript:
        with library.context.progress.stage("Masking secrets"):  # the first time takes seconds
            transcript.mask_definite_secrets()
        exchanges = fit(transcript, budget)
    if not exchanges:
        raise NotFound(
            f"{chat.key} has no prompt or reply that chatbak can read, so there is nothing to hand over.",
            "`chatbak show` prints what is known of it.",
        )
    return transcript, exchanges


def _all_messages(library: Library, entry: Entry) -> Iterator[Message]:
    """Yield a chat's messages, and if it went on after it lost some, those that it has gained since."""
    seen = set()
    for message in library.messages(entry):
        seen.add(message.id)
        yield message
    for on_disk in library.continued_on_disk([entry]):
        yield from (message for message in library.messages(on_disk) if message.id not in seen)


def _as_new_chat(
    context: Context, result: Continuation, exchanges: Sequence[Exchange], approval: Approval
) -> Continuation:
    source, app = result.source, APPS[result.tool]
    notes = [str(result.cuts)] if str(result.cuts) else []
    if not (folder := _project_here(context, source)):
        folder = os.getcwd()
        why = f"{source.chat.project} is not here" if source.chat.project else "Its project is not known"
        notes.append(f"{why}, so the new chat belongs to the current folder.")
    new = NewChat(title_of(source), os.path.realpath(folder), exchanges, context.machine.now_ms())
    plan = add_chat(
        context, app, new, f"with the history from {APPS[source.chat.tool].title}", notes, approval
    )
    result = replace(result, plan=plan)
    return _opening(context, result, Entry(plan.chats[0].chat)) if plan.applied else result


def _project_here(context: Context, entry: Entry) -> str | None:
    """Return the folder of a chat's project. One in another computer's home is looked for in this one."""
    places = [entry.chat.project]
    if entry.snapshot and (moves := relocation_for(entry.snapshot.host, [entry.chat], {}, context.machine)):
        places.insert(0, moves.project(entry.chat.project))
    return next((place for place in places if place and os.path.isabs(place) and os.path.isdir(place)), None)


def _as_file(
    context: Context, result: Continuation, exchanges: Sequence[Exchange], *, dry_run: bool
) -> Continuation:
    """Write the hand-over file. It is kept with the caches, where `erase` finds it and git does not."""
    path = handover_folder(context) / f"{file_name(result.source)}.md"
    if not dry_run:
        durable.make_folders(path.parent)
        durable.write_file(path, "".join(as_handover(result.source, exchanges)).encode())
    advice = (
        f"Start a new chat in {APPS[result.tool].title}, drag this file into it or paste its text, "
        "and say what to do next."
    )
    return replace(result, file=path, advice=advice)
