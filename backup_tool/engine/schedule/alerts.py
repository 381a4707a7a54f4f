"""Tells the user of losses and faults: at most one alert in a run, and each thing in only one alert."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.doctor.diagnosis import cheap_findings
from backup_tool.engine.history.diff import ChatChange
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.run_record import RunRecord
from backup_tool.engine.schedule.schedule import implied_repo
from backup_tool.engine.views.inventory import Inventory
from backup_tool.model.findings import Finding
from backup_tool.repo.lock import Access
from backup_tool.system import jsontext, programs
from backup_tool.system.notifications import notify
from backup_tool.system.plaintext import command_line, count
from backup_tool.system.times import HOUR_MS

_FAULT, _FINDING = "fault", "finding"
_MOST_UNSEEN = 5


def announce(
    context: Context,
    log: logging.Logger,
    faults: dict[str, str],
    losses: list[ChatChange],
    now: Inventory | None,
    findings: Sequence[Finding] | None = None,
    *,
    forgets_faults: bool = False,
) -> str | None:
    """Send an alert about whatever is new, and return its text.

    `faults` maps a lasting name to a message. `now` is None if the chats could not be looked at, and
    `findings` if `doctor`'s checks were not run. Unless it `forgets_faults`, one that is over stays
    announced, so that one which comes and goes does not raise an alert every few minutes.
    """
    record = RunRecord.load(context)
    known = set(record.announced)
    faults = {f"{_FAULT} {name}": message for name, message in faults.items()}
    hidden = {
        f"{_FINDING} {each.kind} {chat.key}": f"{each.problem} Run `{_command(context, *each.next_command)}`."
        for each in findings or ()
        for chat in each.chats
    }
    new_losses = [loss for loss in losses if _name(loss) not in known]
    new_faults = list(dict.fromkeys(message for name, message in faults.items() if name not in known))
    new_findings = list(dict.fromkeys(message for name, message in hidden.items() if name not in known))
    # Forget what has been repaired, so that it is announced if it recurs. Keep what could not be checked.
    in_sight = set(map(str, now.chats)) if now else set()
    if forgets_faults:
        in_sight.add(_FAULT)
    if findings is not None:
        in_sight.add(_FINDING)
    out_of_sight = (name for name in known if name.partition(" ")[0] not in in_sight)
    record = replace(record, announced=sorted({*out_of_sight, *map(_name, losses), *faults, *hidden}))
    sentences = [*_count_losses(new_losses), f"Run `{_command(context, 'restore')}`."] if new_losses else []
    sentences += [*new_faults, *new_findings][:2]
    if new_faults or len(new_findings) > 2:
        sentences.append(f"See `{_command(context, 'status')}`.")
    if message := " ".join(sentences) or None:
        if not (RunRecord.load(context).save(context) or _may_alert_unrecorded(context)):
            return None
        log.warning("Alert: %s", message)
        failures = _send(context, message, new_losses, [*new_faults, *new_findings])
        for failure in filter(None, failures):
            log.warning("The alert did not get through: %s.", failure)
        now_ms, is_undelivered = context.machine.now_ms(), context.config.desktop_alerts and all(failures)
        record = replace(record, last_alert=message, alerted=now_ms, is_undelivered=is_undelivered)
        record = replace(record, unseen=[*record.unseen, (now_ms, message)][-_MOST_UNSEEN:])
    record.save(context)
    return message


def _may_alert_unrecorded(context: Context) -> bool:
    """Allow one alert an hour on a disk that is too full to record it. Dating a file takes no space."""
    lock, now = context.run_folder / "lock", context.machine.now_ms()
    with suppress(OSError):
        if 0 <= now - lock.stat().st_mtime * 1000 < HOUR_MS:
            return False
        os.utime(lock, (now // 1000, now // 1000))
    return True


def hidden_chats(context: Context) -> list[Finding] | None:
    """Run `doctor`'s cheap checks, or return None if that fails. A snapshot tells of corruption itself."""
    # No fault here may keep back the alert about a loss, and `status` reports it.
    with suppress(Exception), context.repository(Access.READ) as repository:
        history = History(context, repository)
        findings = cheap_findings(history, Survey(history, select_apps(context.config.tools)))
        return [finding for finding in findings if finding.kind != "corrupt"]
    return None


def deliver_again(context: Context, record: RunRecord) -> None:
    """Show the last alert on the desktop, if it reached nobody the first time."""
    if record.is_undelivered and record.last_alert:
        failure = notify(context.machine.os, record.last_alert)
        if not failure:
            replace(RunRecord.load(context), is_undelivered=False).save(context)


def _send(context: Context, message: str, losses: list[ChatChange], faults: list[str]) -> list[str | None]:
    """Send an alert in each configured way, and return for each why it failed, or None."""
    failures = []
    if context.config.desktop_alerts:
        failures.append(notify(context.machine.os, message))
    if command := context.config.alert_command:
        facts = {"message": message, "lost": [loss.to_json() for loss in losses], "problems": faults}
        failures.append(programs.run(command, {"CHATBAK_MESSAGE": message}, jsontext.dumps(facts)))
    return failures


def _command(context: Context, *words: str) -> str:
    if context.repo_path != implied_repo(context.config, context.schedule_path):
        words += ("--repo", str(context.repo_path))
    return command_line(("chatbak", *words))


def _name(loss: ChatChange) -> str:
    """Return the name under which a loss is remembered. Its first word is what it is about."""
    if loss.verdict.expired:  # an age limit takes chats every day, so it is announced once for all of them
        return f"expiry {loss.chat.tool}"
    return f"{loss.chat.key} {loss.verdict.kind} {loss.chat.outline.digest_of_ids}"


def _count_losses(losses: Iterable[ChatChange]) -> Iterator[str]:
    """Yield a sentence for each app. It has no titles, as it goes to a lock screen and into the log."""
    for (tool, expired), number in Counter((loss.chat.tool, loss.verdict.expired) for loss in losses).items():
        chats = count(number, "chat")
        if expired:
            yield f"{APPS[tool].title} has begun to delete old chats ({chats} so far)."
        else:
            yield f"{APPS[tool].title} lost {chats}."
