"""Runs one of the model's commands with a fault at a random system call."""

import apsw

from backup_tool.errors import ChatbakError
from tests.reliability.system_calls import supervise
from tests.reliability.test_every_write import FAULTS, kill_9


def run_with_fault(work, chance):
    """Return what struck the command, or None if it ended before that moment."""
    fault = chance.choice([kill_9] * 5 + list(FAULTS))
    moment, calls = chance.randrange(chance.choice((20, 50, 150))), []

    def decide(call):
        calls.append(call)
        return fault(call, len(calls) - 1 - moment) if len(calls) > moment else None

    def survive():
        try:
            return work()
        except (ChatbakError, OSError, apsw.Error, KeyboardInterrupt) as error:
            return repr(error)

    error = supervise(survive, decide)
    if len(calls) > moment:
        return f"{fault.__name__} at call {moment}: {calls[moment]}"
    assert not error
    return None
