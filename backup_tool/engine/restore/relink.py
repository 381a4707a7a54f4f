"""`relink`: a project has moved, and every app is to show its chats at the new path."""

import os
from collections.abc import Callable, Sequence

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context, with_companions
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import open_journals
from backup_tool.engine.views.inventory import Echoes
from backup_tool.engine.write.apply import Planner
from backup_tool.engine.write.plan import Approval, ChatOutcome, Plan
from backup_tool.engine.write.steps import Steps
from backup_tool.errors import BadUsage, TargetChanged
from backup_tool.model.app import App
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.mover import Mover
from backup_tool.model.relocation import Relocation, is_uri, is_windows_path
from backup_tool.toolkit.vscode import uri_to_project


def as_project(typed: str) -> str:
    """A folder as the user typed it, which may be of another system, as `Chat.project` would spell it."""
    if not typed.strip():
        raise BadUsage("A folder's path is empty.", "Give both the old path and the new one.")
    if is_uri(typed):
        return uri_to_project(typed).rstrip("/")
    if is_windows_path(typed):
        return typed.replace("/", "\\").rstrip("\\")
    if typed.startswith("/") and os.name == "nt":
        return typed.rstrip("/")
    return os.path.abspath(os.path.expanduser(typed))


def relink(context: Context, old: str, new: str, apps: Sequence[App], approval: Approval) -> Plan:
    if new == "NEW" and not os.path.isdir(new):
        raise BadUsage("There is no folder called NEW.", "Put the project's new folder in place of NEW.")
    old, new = as_project(old), as_project(new)
    if old == new:
        raise BadUsage(f"OLD and NEW are both {old}.", "If it was cloned again, run `chatbak doctor`.")
    resolved = os.path.realpath(old) if os.path.isabs(old) else old
    pairs = [(path, new) for path in dict.fromkeys((old, resolved)) if path != new]
    relocation = Relocation(pairs, context.machine)
    with Steps.opening(context, "relink", approval) as steps:
        name = f"relink {old} to {new}"
        done = _tools_done_before(steps.history, name)

        def planner() -> tuple[Plan, Survey]:
            survey = Survey(steps.history, [app for app in with_companions(apps) if app.name not in done])
            plan = plan_relink(survey, relocation, lambda chat: APPS[chat.tool] in apps)
            if any(relocation.project(relocation.project(o.chat.project)) for o in plan.chats):
                plan.only_once = name
            if done:
                plan.notes.append(
                    f"The chats of {', '.join(sorted(done))} were relinked like this before, and are left "
                    f"alone. Some are still below {old}, and a second run would move them again."
                )
            if plan.changes and not is_uri(new) and not context.machine.exists(new):
                plan.notes.append(f"{new} is not there yet. Check its spelling.")
            plan.notes += _expiry_warnings(plan, survey)
            return plan, survey

        take_relink(steps, planner, relocation)
    return steps.total


def _tools_done_before(history: History, name: str) -> set[str]:
    """With NEW above OLD, a chat can land below OLD again. Only the journal then tells that it has moved."""
    host, tools = history.context.machine.host_id, set[str]()
    for journal in open_journals(history.repository, host) if history.has_repository else ():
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
    """Files keep their dates, and the user's next step is to open the app, which then cleans up."""
    tools = {outcome.chat.tool for outcome in plan.chats if survey.inventory.expires_soon(outcome.chat)}
    return [
        f"{APPS[tool].title} deletes some of these chats for their age within a week, perhaps at its next "
        f"start. Run `chatbak snapshot` before you open it. {cleanup.advice}".strip()
        for tool in sorted(tools)
        if (cleanup := APPS[tool].cleanup)
    ]


def take_relink(steps: Steps, planner: Planner, relocation: Relocation) -> None:
    """Take the step that `planner` plans, and then one for what had to wait for it."""
    plan = steps.take(planner)
    if not (plan.applied and plan.needs_next_step):
        return
    moved = {outcome.chat.key: outcome.chat for outcome in plan.chats if not outcome.falls_short}
    apps = with_companions([app for app in APPS.values() if any(key.tool == app.name for key in moved)])

    def has_stayed(chat: Chat) -> bool:
        return chat.key in moved and chat.project == moved[chat.key].project

    def plan_the_rest() -> tuple[Plan, Survey]:
        survey = Survey(steps.history, apps)
        rest = plan_relink(survey, relocation, has_stayed, plan.command)
        rest.only_once, rest.incomplete = plan.only_once, rest.needs_next_step
        return rest, survey

    steps.take(plan_the_rest)


def plan_relink(
    survey: Survey, relocation: Relocation, accepts: Callable[[Chat], bool], command: str = "relink"
) -> Plan:
    plan, everything = Plan(command), survey.inventory.chats.values()
    echoes = Echoes(everything)
    for tool, view in survey.trees.items():
        chats = [chat for chat in everything if chat.tool == tool and accepts(chat)]
        draft = Draft(view, lambda tree: tree, APPS[tool].allow_list.rule_for, survey.inventory.time)
        for chat in chats:
            if chat.store_corrupt and relocation.project(chat.project):
                draft.verdicts[chat.id] = ("unavailable", "its database is corrupt; run `chatbak doctor`")
        if sound := [chat for chat in chats if not chat.store_corrupt]:
            _plan_for(APPS[tool], sound, Mover(relocation, draft))
        changed = draft.owners()
        for chat in (chat for chat in chats if chat not in echoes):
            project = relocation.project(chat.project)
            if chat.id in changed or chat.id in draft.verdicts:
                action, detail = draft.verdicts.get(chat.id, ("relink", ""))
                plan.chats.append(
                    ChatOutcome(chat, action, None, detail or (f"to {project}" if project else ""))
                )
        plan.add_or_put_off(draft.finish(), APPS[tool].title)
        plan.notes += draft.notes
    return plan


def _plan_for(app: App, chats: Sequence[Chat], mover: Mover) -> None:
    if app.relinker:
        app.relinker.plan(chats, mover)
    elif not app.allow_list.takes_any_file:  # a plain file's project is only the folder that it is in
        for chat in chats:
            if mover.relocation.project(chat.project):
                mover.draft.verdicts[chat.id] = ("unavailable", f"chatbak cannot relink {app.title}'s chats")
