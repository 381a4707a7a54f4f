"""Adds a new chat to an app, as a step that `undo` takes back."""

from collections.abc import Sequence
from dataclasses import replace

from backup_tool.engine.context import Context
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.write.plan import Approval, ChatOutcome, Plan
from backup_tool.engine.write.steps import Steps
from backup_tool.errors import WriteFailed
from backup_tool.model.app import App
from backup_tool.model.draft import Draft
from backup_tool.model.new_chat import NewChat

COMMAND = "continue"


def add_chat(
    context: Context, app: App, new: NewChat, detail: str, notes: Sequence[str], approval: Approval
) -> Plan:
    """Have the app plan the chat, and write it. The user sees `detail` and `notes` with the plan."""
    with Steps.opening(context, COMMAND, approval) as steps:

        def planner() -> tuple[Plan, Survey]:
            assert app.chat_format.plan_new_chat
            survey = Survey(steps.history, [app], focus=())
            draft = Draft(survey.trees[app.name], lambda tree: tree, app.allow_list.rule_for, new.time)
            chat = app.chat_format.plan_new_chat(new, draft)
            changes = [replace(change, only_adds=True) for change in draft.finish()]
            if not any(change.store == chat.store for change in changes):
                raise WriteFailed(
                    f"No chat can be added to {app.title}. {' '.join(draft.notes)}".strip(),
                    "`chatbak sources` shows its folders, and what is excluded or cannot be read.",
                )
            outcome = ChatOutcome(chat, None, "create", detail)
            return Plan(COMMAND, changes, [outcome], [*notes, *draft.notes]), survey

        steps.take(planner)
    return steps.total
