"""Runs the model in `model/`, and shows that it notices when any of its rules is broken."""

import os
import shutil
import time
import traceback
from collections import Counter

import pytest

from tests.reliability.model.life import Life
from tests.reliability.system_calls import needs_seccomp
from tests.support.effort import rounds

pytestmark = [needs_seccomp, pytest.mark.usefixtures("files_have_settled")]
COMMAND = "python3 scripts/run.py pytest -n 0 -s -m soak tests/reliability/test_model.py"


@pytest.mark.slow
@pytest.mark.always
def test_one_life(tmp_path, first_release):
    life = Life(tmp_path.resolve(), "quick", first_release, ["cursor", "claude", "codex"])
    required = ("quick", "prune", "sync", "restore", "ignore", "erase_chat", "faults")
    life.run_broadly(60, required)
    print(life.counts)
    assert all(life.counts[kind] for kind in required)


@pytest.mark.soak
def test_lives_on_fresh_seeds(tmp_path, first_release):
    """Go on for `MODEL_MINUTES`, or replay the seeds in `MODEL_SEEDS`. A life that fails keeps its files."""
    named, start = os.environ.get("MODEL_SEEDS", "").split(), time.monotonic()
    end = start + 60 * float(os.environ.get("MODEL_MINUTES", rounds(0.1, 10)))
    counts, failed = Counter(), []
    for seed in named or iter(lambda: time.monotonic() < end and os.urandom(4).hex(), False):
        life = Life(tmp_path.resolve() / seed, seed, first_release)
        try:
            life.run(80)
            shutil.rmtree(life.folder)
        except Exception:
            failed.append(seed)
            print(traceback.format_exc(), f"To replay: MODEL_SEEDS={seed} {COMMAND}\n", sep="", flush=True)
        counts += life.counts + Counter(lives=1)
    print(f"{(time.monotonic() - start) / 60:.1f} minutes: {dict(counts.most_common())}")
    assert not failed


def nothing(*_, **__):
    return ()


FULL, PRUNE = ("snapshot", {"of_all": True}), ("prune", {"keep": {"last": 1}})
IN_VAULT = {"project": "vault"}
BROKEN_RULES = {
    "a saved marker is lost": (
        "engine.retention.reduction.Reduction.as_snapshot",
        ["uninstall", "start", FULL, "add_new_field", FULL, "go_on", FULL, PRUNE],
    ),
    "a pushed marker is lost": ("engine.offsite.push._Pusher._send", ["start", FULL, "push", "newcomer"]),
    "a quick snapshot missed": (
        "engine.backup.quick._QuickCapture.store_later_rows",
        [FULL, "start", "quick"],
    ),
    "an erased marker is in .*repo": ("engine.erase.sweep.Sweep._zero_unused_data", ["erase_chat"]),
    "an erased marker is in .*drive": ("engine.offsite.push._Pusher._delete", ["pull", "erase_chat", "push"]),
    "an ignored marker is in": (
        "engine.privacy.withheld.Withheld.has_chats_in",
        [("ignore", IN_VAULT), ("start", IN_VAULT), FULL],
    ),
    "a credential is in": ("sqlite.credentials.Credentials.in_database", ["log_in", FULL]),
    "status passes with a marker unsaved": (
        "engine.schedule.status.troubles",
        ["start", ("wait", {"hours": [170]})],
    ),
    "status passes with erased text": ("engine.schedule.status.still_to_erase", ["erase_chat", "status"]),
    "a loss is not reported": ("engine.history.diff.find_lost", ["start", FULL, "uninstall", "status"]),
}
"""By the model's complaint: a function that is made to do nothing, and steps that pass while it works."""


@pytest.mark.slow
@pytest.mark.parametrize("complaint", BROKEN_RULES)
def test_the_model_notices_a_broken_rule(tmp_path, first_release, monkeypatch, complaint):
    function, steps = BROKEN_RULES[complaint]

    def play(folder):
        life = Life(tmp_path.resolve() / folder, "broken", first_release, ["cursor"])
        with life.begun():
            for name, options in (step if isinstance(step, tuple) else (step, {}) for step in steps):
                assert life.step(name, life.computers[0], **options)

    play("sound")
    monkeypatch.setattr(f"backup_tool.{function}", nothing)
    with pytest.raises(AssertionError, match=complaint):
        play("broken")
