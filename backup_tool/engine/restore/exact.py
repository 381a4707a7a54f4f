"""`restore --exact`: puts an app's files and databases back whole, as one snapshot has them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from backup_tool.engine.backup.image_capture import may_be_excerpt
from backup_tool.engine.history.compare import compare
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.verify.damage import require_intact
from backup_tool.engine.views.excludes import Excludes
from backup_tool.engine.views.inventory import CrossAppCopies
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import entry_of, sidecars_of, stored_view
from backup_tool.engine.write.plan import Approval, ChatOutcome, Plan
from backup_tool.engine.write.steps import Steps
from backup_tool.errors import BadUsage, NotFound, Unreadable
from backup_tool.model.app import App
from backup_tool.model.changes import PutDatabase
from backup_tool.model.draft import Draft
from backup_tool.model.store_names import database_beside
from backup_tool.model.stores import Bulk, Database
from backup_tool.model.view import Tree
from backup_tool.repo.manifest import BEFORE_EXACT, Manifest
from backup_tool.sqlite.restoring import holds_rows_that_stay

_COMMAND = "restore --exact"


def restore_exactly(history: History, snapshot: str, apps: Sequence[App], approval: Approval) -> Plan:
    """Take a safety snapshot, and make the apps' stores what this snapshot holds."""
    manifest = history.find(snapshot)
    if (meant := approval.as_at_first(snapshot, manifest.id)) != manifest.id:
        manifest = history.find(meant)
    if manifest.only_some_chats:
        raise BadUsage(
            f"Snapshot {manifest.short_id} holds only some chats, so --exact would remove all the others.",
            f"`chatbak restore {manifest.short_id}` adds its chats to those that you have.",
        )
    if manifest.is_partial:
        raise BadUsage(
            f"Snapshot {manifest.short_id} is partial, so --exact would remove all that it does not hold.",
            f"`chatbak restore {manifest.short_id} --to FOLDER` writes out what it holds.",
        )
    if manifest.masked:
        raise BadUsage(
            f"Snapshot {manifest.short_id} has its secrets masked, so --exact would put masked chats "
            "in place of their originals.",
            f"`chatbak restore {manifest.short_id}` adds the chats that you lack.",
        )
    held = [app for app in apps if app.name in manifest.tools and manifest.tools[app.name].files]
    if not held:
        raise NotFound(
            f"Snapshot {manifest.short_id} holds nothing of {', '.join(app.title for app in apps)}.",
            "`chatbak snapshots` shows what each one holds.",
        )

    def take_safety_snapshot(plan: Plan) -> None:
        if safety := steps.take_safety_snapshot(held, BEFORE_EXACT):
            plan.notes.append(f"The stores as they were are in snapshot {safety.short_id}.")

    with Steps(history, _COMMAND, approval) as steps:
        return steps.take(lambda: _plan(history, manifest, held), take_safety_snapshot)


def _plan(history: History, manifest: Manifest, apps: Sequence[App]) -> tuple[Plan, Survey]:
    # The snapshot says nothing of the projects that were ignored when it was taken.
    ignored = (project for record in manifest.tools.values() for project in record.ignored)
    plan, survey = Plan(_COMMAND), Survey(history, apps, withheld=history.withheld.also_ignoring(ignored))
    for app in apps:
        draft = Draft(
            survey.trees[app.name], lambda tree: tree, app.allow_list.rule_for, survey.inventory.time
        )
        for saved in stored_view(history.repository, manifest, app.name):
            live = survey.tree(app.name, saved.root.key)
            if live and live.root.path != saved.root.path and app.references.names_own_folder(saved):
                draft.note(
                    f"The files from {saved.root.path} name that folder, so they are left out. "
                    "A plain `chatbak restore` adapts them to this one."
                )
            elif live and saved.files:
                _plan_saved_files(history, survey, saved, live, draft)
                _plan_removals(manifest, survey, saved, live, draft)
            elif saved.files:
                draft.note(f"{saved.root.key} is not one of {app.title}'s folders here, so it is left out.")
        for target in plan.add_changes(draft.finish()):
            draft.note(f"{target} is also put back for another tool. Run this again for {app.title}'s part.")
        for note in draft.notes:  # every note on this draft tells of something that is left out
            plan.leave_undone(note)
    plan.add_restore_notes()
    if plan.changes:
        _add_outcomes(plan, history, manifest, survey)
    require_intact(history.repository, plan.changes)
    return plan, survey


def _plan_saved_files(history: History, survey: Survey, saved: Tree, live: LiveTree, draft: Draft) -> None:
    """Plan to write each saved file that differs. The app's own spares stay, as a last resort."""
    cleanup = live.app.cleanup
    for path, file in saved.files.items():
        entry, target, rule = entry_of(file), live.root.path / path, live.app.allow_list.rule_for(path)
        is_sidecar = (entry.method == "raw" and entry.health is None) or database_beside(path) in saved.files
        if is_sidecar or live.is_spare(path):
            continue
        if path in saved.corrupt or path in saved.unread:
            draft.note(f"The saved copy of {target} is corrupt or unchecked, so it is left out.")
        elif rule is None and entry.health:
            if not live.holds(saved, path):
                draft.note(f"{target} is known only by its content, so it is not written; see --to.")
        elif _must_write(history, survey, saved, live, path, draft):
            content = live.app.chat_format.renewed(saved, path, draft.now)
            if content is not None:
                draft.put(live, path, content, None, fresh=bool(cleanup and cleanup.goes_by_file_age))


def _must_write(
    history: History, survey: Survey, saved: Tree, live: LiveTree, path: str, draft: Draft
) -> bool:
    """Say whether a file differs from the saved one. For a database, only the rows that are stored count."""
    rule, spared = live.app.allow_list.rule_for(path), survey.spared(live.app.name)
    if not isinstance(rule, Database) or path not in live.files:
        sidecars = (entry.path for entry in sidecars_of(saved.files[path]))
        return not all(live.holds(saved, each) for each in (path, *sidecars))
    if live.files[path].version == saved.files[path].version:
        return False
    is_excerpt = may_be_excerpt(history.repository.reader, entry_of(saved.files[path]))
    with suppress(Unreadable), live.database(path) as now, saved.database(path) as then:
        replacement = rule.replacement(now, then, may_be_excerpt=is_excerpt)
        if not replacement.has_room():
            target = live.root.path / path
            draft.note(f"{target} has a new layout and other state too, so it is left as it is.")
            return False
        if replacement.changes_nothing() or (
            spared and replacement.only_lacks(partial(spared.rows_to_store, live.store(path)))
        ):
            live.check(path)
            return path in live.corrupt
    return True


def _plan_removals(manifest: Manifest, survey: Survey, saved: Tree, live: LiveTree, draft: Draft) -> None:
    """Remove only what the snapshot would have held, had it been there."""
    excluded, scope = Excludes(manifest.excludes), manifest.tools[live.app.name].scope
    for path in sorted(live.files.keys() - saved.files.keys()):
        rule = live.rule_for(path)
        if not (saved.knows(path) and live.app.allow_list.was_collected(path, scope)):
            continue
        if live.is_spare(path) or isinstance(rule, Bulk) or excluded.match(saved.root.path, path):
            continue
        if (main := database_beside(path)) and draft.planned(live, main):
            continue  # it is set aside as that database is written
        if not isinstance(rule, Database):
            draft.remove(live, path, None)
        elif not (rule.only or _holds_other_state(live, path, rule)):
            draft.add(PutDatabase(root=live.root, path=path, exists=True, image=None))
        elif any(chat.store == live.store(path) for chat in survey.inventory.chats.values()):
            draft.note(f"{live.root.path / path} holds logins or settings too, so it stays, with its chats.")


def _holds_other_state(live: LiveTree, path: str, rule: Database) -> bool:
    with suppress(Unreadable), live.database(path) as connection:
        return holds_rows_that_stay(connection, rule.logins)
    return False


def _add_outcomes(plan: Plan, history: History, manifest: Manifest, survey: Survey) -> None:
    # For whatever reason the snapshot lacks some chats, they are about to go.
    then, now = replace(history.inventory(manifest, survey.trees), may_lack_chats=False), survey.inventory
    copies_in_other_apps = CrossAppCopies([*then.chats.values(), *now.chats.values()])
    takes_newer_work = False
    for key, chat in now.chats.items():
        if key not in then.chats and then.can_judge(chat) and chat not in copies_in_other_apps:
            plan.chats.append(ChatOutcome(chat, None, "remove"))
            takes_newer_work = True
    for key, saved in then.chats.items():
        live = now.chats.get(key)
        change = compare(saved, live) if live else None
        if saved in copies_in_other_apps or (live and not change):
            continue
        detail = ""
        if change and not change.is_loss:
            detail, takes_newer_work = f"its later changes ({change.kind}) are taken back", True
        plan.chats.append(ChatOutcome(saved, manifest, "restore", detail))
    if takes_newer_work:
        plan.notes.append(
            "Newer work goes into a safety snapshot first. A plain `chatbak restore` merges its chats back."
        )
