"""`relink`: a project has moved, and every app is to show its chats at the new path."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from backup_tool.apps.app import App
from backup_tool.apps.chat import Chat
from backup_tool.apps.draft import Draft
from backup_tool.apps.mover import Mover
from backup_tool.apps.registry import APPS
from backup_tool.apps.relocation import Relocation, is_uri, is_windows_path
from backup_tool.apps.vscode import uri_to_project
from backup_tool.engine.apply import apply, approve
from backup_tool.engine.context import Context, with_companions
from backup_tool.engine.history import History
from backup_tool.engine.inventory import Echoes
from backup_tool.engine.journal import Journal
from backup_tool.engine.plan import Approval, ChatOutcome, Plan
from backup_tool.engine.survey import Survey
from backup_tool.engine.undo import settle_interrupted
from backup_tool.errors import BadUsage
from backup_tool.repo.repository import Repository
from backup_tool.system.lock import Access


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
    old, new = as_project(old), as_project(new)
    if old == new:
        raise BadUsage(f"OLD and NEW are both {old}.", "If it was cloned again, run `chatbak doctor`.")
    resolved = os.path.realpath(old) if os.path.isabs(old) else old
    pairs = [(path, new) for path in dict.fromkeys((old, resolved)) if path != new]
    relocation = Relocation(pairs, context.machine)
    with ExitStack() as stack:
        access = Access.READ if approval.dry_run else Access.WRITE
        exists = Repository.exists(context.repo_path)
        history = History(context, stack.enter_context(context.repository(access)) if exists else None)

        def planner() -> tuple[Plan, Survey]:
            survey = Survey(history, with_companions(apps))
            plan = plan_relink(survey, relocation, lambda chat: APPS[chat.tool] in apps)
            if plan.changes and not is_uri(new) and not context.machine.exists(new):
                plan.notes.append(f"{new} is not there yet. Check its spelling.")
            return plan, survey

        finish_up = settle_interrupted(history, approval)
        plan, survey, go_ahead = approve(history, planner, approval)
        if go_ahead and not exists:  # the journal needs one
            history = History(context, stack.enter_context(context.repository(access, create=True)))
        if go_ahead:
            apply_relink(history, survey, plan, relocation, approval)
        if go_ahead or not plan.changes:
            finish_up()
        return plan


def apply_relink(
    history: History,
    survey: Survey,
    plan: Plan,
    relocation: Relocation,
    approval: Approval,
    after: Journal | None = None,
) -> None:
    """Apply an approved plan, and then what had to wait for it. One `undo` takes back all."""
    journal = apply(history, survey, plan, after=after)
    if not (plan.applied and plan.needs_next_step):
        return
    moved = {outcome.chat.key: outcome.chat for outcome in plan.chats if not outcome.falls_short}
    apps = with_companions([app for app in APPS.values() if any(key.tool == app.name for key in moved)])

    def has_stayed(chat: Chat) -> bool:
        return chat.key in moved and chat.project == moved[chat.key].project

    def planner() -> tuple[Plan, Survey]:
        survey = Survey(history, apps)
        step = plan_relink(survey, relocation, has_stayed)
        step.command = plan.command
        return step, survey

    step, survey, go_ahead = approve(history, planner, approval)
    if go_ahead:
        apply(history, survey, step, after=journal)
    plan.take_in(step)
    plan.incomplete |= step.needs_next_step


def plan_relink(survey: Survey, relocation: Relocation, accepts: Callable[[Chat], bool]) -> Plan:
    plan, everything = Plan("relink"), survey.inventory.chats.values()
    echoes = Echoes(everything)
    for tool, view in survey.trees.items():
        chats = [chat for chat in everything if chat.tool == tool and accepts(chat)]
        draft = Draft(view, lambda tree: tree, APPS[tool].allow_list.rule_for, survey.inventory.time)
        for chat in chats:
            if chat.store_corrupt and relocation.project(chat.project):
                draft.verdicts[chat.id] = ("unavailable", "its database is corrupt; run `chatbak doctor`")
        if sound := [chat for chat in chats if not chat.store_corrupt]:
            APPS[tool].plan_relink(sound, Mover(relocation, draft))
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
