"""One alert per run, and each loss or fault in only one alert."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterable

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context
from backup_tool.engine.history.diff import ChatChange
from backup_tool.engine.schedule.record import Record, editing_record
from backup_tool.engine.schedule.schedule import implied_repo
from backup_tool.engine.views.inventory import Inventory
from backup_tool.system import jsontext, programs

_FAULT = "fault "


def announce(
    context: Context,
    log: logging.Logger,
    faults: dict[str, str],
    losses: list[ChatChange],
    now: Inventory | None,
) -> str | None:
    """`faults` maps a name that lasts to a message. `now` is None if the chats could not be looked at."""
    with editing_record(context) as record:
        known = set(record.announced)
        new_losses = [loss for loss in losses if _name(loss) not in known]
        new_faults = list(dict.fromkeys(text for name, text in faults.items() if _FAULT + name not in known))
        # What has been mended can happen again, and is then news. What is only out of sight is not.
        in_sight = {_FAULT, *(f"{key} " for key in now.chats)} if now else set()
        stays = (name for name in known if name[: name.find(" ") + 1] not in in_sight)
        record.announced = sorted({*stays, *map(_name, losses), *(_FAULT + name for name in faults)})
        if not new_losses and not new_faults:
            return None
        message = " ".join(
            [*_about_losses(new_losses), *new_faults[:2], f"See `{_status_command(context)}`."]
        )
        record.last_alert, record.alerted = message, context.machine.now_ms()
        log.warning("Alert: %s", message)
        failures = [programs.notify(context.machine.os, message)] if context.config.desktop_alerts else []
        if command := context.config.alert_command:
            facts = {
                "message": message,
                "lost": [loss.to_json() for loss in new_losses],
                "problems": new_faults,
            }
            failures.append(programs.run(command, {"CHATBAK_MESSAGE": message}, jsontext.dumps(facts)))
        for failure in filter(None, failures):
            log.warning("The alert did not get through: %s.", failure)
        record.is_undelivered = context.config.desktop_alerts and all(failures)
    return message


def deliver_again(context: Context, record: Record) -> None:
    if (
        record.is_undelivered
        and record.last_alert
        and not programs.notify(context.machine.os, record.last_alert)
    ):
        with editing_record(context) as current:
            current.is_undelivered = False


def _status_command(context: Context) -> str:
    is_found_anyway = context.repo_path == implied_repo(context.config, context.schedule_path)
    return (
        "chatbak status"
        if is_found_anyway
        else f"chatbak status --repo {shlex.quote(str(context.repo_path))}"
    )


def _name(loss: ChatChange) -> str:
    """An age limit takes chats every day, so it is announced once for all of them."""
    chat, verdict = loss.chat, loss.verdict
    return (
        f"expiry {chat.tool}"
        if verdict.expired
        else f"{chat.key} {verdict.kind} {chat.outline.digest_of_ids}"
    )


def _about_losses(losses: Iterable[ChatChange]) -> Iterable[str]:
    """Counts only, as this goes to a lock screen and into the log."""
    for (tool, expired), number in Counter((loss.chat.tool, loss.verdict.expired) for loss in losses).items():
        chats, title = f"{number:,} chat{'s' * (number != 1)}", APPS[tool].title
        yield (
            f"{title} has begun to delete old chats ({chats} so far)."
            if expired
            else f"{title} lost {chats}."
        )
