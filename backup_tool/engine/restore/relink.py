"""`relink`: makes every app show a moved project's chats at its new path.

A restore into another home, or with `--map`, ends with the same step.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context, with_companions
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import open_journals
from backup_tool.engine.views.inventory import CrossAppCopies
from backup_tool.engine.write.apply import Planner
from backup_tool.engine.write.plan import Approval, ChatOutcome, Plan
from backup_tool.engine.write.steps import Steps
from backup_tool.errors import BadUsage, TargetChanged
from backup_tool.model.app import App
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Decision, Draft
from backup_tool.model.mover import Mover
from backup_tool.model.places import Spellings, below, is_uri, is_windows_path, names_in, uri_to_project
from backup_tool.model.relocation import Relocation
from backup_tool.repo.manifest import Host
from backup_tool.system.machine import Machine

_COMMAND = "relink"
_USUAL_HOMES = ("/home/", "/Users/", "C:\\Users\\")


def relink(context: Context, old: str, new: str, apps: Sequence[App], approval: Approval) -> Plan:
    if new == "NEW" and not os.path.isdir(new):
        raise BadUsage("There is no folder called NEW.", "Put the project's new folder in place of NEW.")
    old, new = as_project(old), as_project(new)
    if old == new:
        raise BadUsage(f"OLD and NEW are both {old}.", "If it was cloned again, run `chatbak doctor`.")
    resolved = os.path.realpath(old) if os.path.isabs(old) else old
    pairs = [(path, new) for path in dict.fromkeys((old, resolved)) if path != new]
    relocation = Relocation(pairs, context.machine)
    with Steps.opening(context, _COMMAND, approval) as steps:
        name = f"relink {old} to {new}"
        done = _tools_done_before(steps.history, name)

        def planner() -> tuple[Plan, Survey]:
            survey = Survey(steps.history, [app for app in with_companions(apps) if app.name not in done])
            plan = plan_relink(survey, relocation, lambda chat: APPS[chat.tool] in apps, _COMMAND)
            if done:
                plan.notes.append(
                    f"The chats of {', '.join(sorted(done))} were relinked like this before, and are left "
                    f"alone. Some are still below {old}, and a second run would move them again."
                )
            if plan.changes and not is_uri(new) and not context.machine.exists(new):
                plan.notes.append(f"{new} is not there yet. Check its spelling.")
            plan.notes.extend(_expiry_warnings(plan, survey))
            would_move_again = any(relocation.project(relocation.project(o.chat.project)) for o in plan.chats)
            return replace(plan, only_once=name if would_move_again else None), survey

        take_relink(steps, planner, relocation)
    return steps.total


def take_relink(steps: Steps, planner: Planner, relocation: Relocation) -> None:
    """Take the step that `planner` plans, and then one for what had to wait for it."""
    plan = steps.take(planner)
    if not (plan.applied and plan.needs_next_step):
        return
    moved = {outcome.chat.key: outcome.chat for outcome in plan.chats if not outcome.falls_short}
    apps = with_companions({APPS[key.tool] for key in moved})

    def has_stayed(chat: Chat) -> bool:
        return chat.key in moved and chat.project == moved[chat.key].project

    def plan_the_rest() -> tuple[Plan, Survey]:
        survey = Survey(steps.history, apps)
        rest = plan_relink(survey, relocation, has_stayed, plan.command)
        return replace(rest, only_once=plan.only_once, incomplete=rest.needs_next_step), survey

    steps.take(plan_the_rest)


def plan_relink(
    survey: Survey, relocation: Relocation, accepts: Callable[[Chat], bool], command: str
) -> Plan:
    """Have each app plan to move those of its chats that `accepts` picks and the relocation covers."""
    plan, on_disk = Plan(command), survey.inventory.chats.values()
    copies_in_other_apps = CrossAppCopies(on_disk)
    for tool, view in survey.trees.items():
        app, chats = APPS[tool], [chat for chat in on_disk if chat.tool == tool and accepts(chat)]
        draft = Draft(view, lambda tree: tree, app.allow_list.rule_for, survey.inventory.time)
        _draft_relink(app, chats, relocation, draft)
        changed = draft.owners()
        for chat in chats:
            if (chat.id in changed or chat.id in draft.verdicts) and chat not in copies_in_other_apps:
                action, detail = draft.verdicts.get(chat.id, Decision("relink", ""))
                if not detail and (project := relocation.project(chat.project)):
                    detail = f"to {project}"
                plan.chats.append(ChatOutcome(chat, None, action, detail))
        plan.add_or_put_off(draft.finish(), app.title)
        plan.notes.extend(draft.notes)
    return plan


def _draft_relink(app: App, chats: Sequence[Chat], relocation: Relocation, draft: Draft) -> None:
    for chat in chats:
        if not relocation.project(chat.project):
            continue
        if chat.store_corrupt:
            draft.decide(chat.id, "unavailable", "its database is corrupt; run `chatbak doctor`")
        elif not (app.relinker or app.allow_list.takes_any_file):  # a plain file's project is just its folder
            draft.decide(chat.id, "unavailable", f"chatbak cannot relink {app.title}'s chats")
    if app.relinker and (readable := [chat for chat in chats if not chat.store_corrupt]):
        app.relinker.plan(readable, Mover(relocation, draft))


def as_project(typed: str) -> str:
    """Return a folder that the user typed, perhaps of another system, as `Chat.project` would spell it."""
    if not typed.strip():
        raise BadUsage("A folder's path is empty.", "Give both the old path and the new one.")
    if is_uri(typed):
        return uri_to_project(typed).rstrip("/")
    if is_windows_path(typed):
        return typed.replace("/", "\\").rstrip("\\")
    if typed.startswith("/") and os.name == "nt":
        return typed.rstrip("/")
    return os.path.abspath(os.path.expanduser(typed))


def _tools_done_before(history: History, name: str) -> set[str]:
    """Return the tools for which the relink of this name was made before, and must not be repeated.

    With NEW above OLD, a chat can land below OLD again. Only the journal then tells that it has moved.
    """
    tools: set[str] = set()
    if not history.has_repository:
        return tools
    for journal in open_journals(history.repository, history.context.machine.host_id):
        if journal.header.only_once != name:
            continue
        if journal.was_interrupted:
            raise TargetChanged(
                "This relink was interrupted, and running it again would move some chats twice.",
                "Run `chatbak undo` first.",
            )
        tools.update(change.tool for change in journal.changes(history.repository.reader))
    return tools


def _expiry_warnings(plan: Plan, survey: Survey) -> list[str]:
    """Warn of chats near their age limit, as they keep their dates and the user will open the app next."""
    tools = {outcome.chat.tool for outcome in plan.chats if survey.inventory.expires_soon(outcome.chat)}
    return [
        f"{APPS[tool].title} deletes some of these chats for their age within a week, perhaps at its next "
        f"start. Run `chatbak snapshot` before you open it. {cleanup.advice}".strip()
        for tool in sorted(tools)
        if (cleanup := APPS[tool].cleanup)
    ]


def relocation_for(
    host: Host, chats: Iterable[Chat], mapping: Mapping[str, str], machine: Machine
) -> Relocation | None:
    """Return which folders become which when a host's chats are restored here. None if nothing moves."""
    typed = {as_project(old): as_project(new) for old, new in mapping.items()}
    if host.id == machine.host_id:
        return Relocation(typed.items(), machine) if typed else None
    pairs, projects = dict(typed), {chat.project for chat in chats if chat.project}
    for home in _old_homes(host.home):
        is_mapped = any(below(home, old) is not None for old in typed)
        if not is_mapped and (home == host.home or any(below(p, home) is not None for p in projects)):
            pairs[home] = str(machine.home)
    return Relocation(pairs.items(), machine, is_new_home=True)


def _old_homes(home: str) -> list[str]:
    """Return the paths that chats may know a home by. One from an old disk was read at its mount point."""
    usual = [folder + name for folder in _USUAL_HOMES for name in names_in(home)[-1:]]
    return [home] if any(below(home, other) == [] for other in usual) else [home, *usual]


def describe_move(relocation: Relocation, chats: Sequence[Chat]) -> Iterator[str]:
    """Yield the notes that tell where these chats will be relinked to after their restore."""
    projects = {chat.project for chat in chats if chat.project and not is_uri(chat.project)}
    for old, new in relocation.pairs:
        if old != new and any(below(project, old) is not None for project in projects):
            yield f"Once they are back, the chats of {old} are relinked to {new}."
    spelled = Spellings().of
    places = sorted({str(spelled(relocation.project(project) or project)) for project in sorted(projects)})
    if missing := [place for place in places if not relocation.machine.exists(place)]:
        which = missing[0] if len(missing) == 1 else f"{missing[0]} and {len(missing) - 1:,} more"
        yield (
            f"Projects that are not here yet: {which}. Clone those that you need and run `chatbak doctor`, "
            "or use --map OLD=NEW."
        )
