#!/usr/bin/env python3
"""Fuzz the parsers with atheris, which is first installed in an environment of its own.

python3 fuzz/run.py --seconds 60
python3 fuzz/run.py --seconds 600 pack database_salvage
"""

# ruff: noqa: T201

import argparse
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
# A hang or a high peak of memory is a finding too.
LIMITS = ["-timeout=20", "-rss_limit_mb=1024", "-max_len=131072"]


def set_up(environment: Path) -> Path:
    python, lock = environment / "bin/python", PROJECT / "requirements.lock"
    marker = environment / "installed-from"
    if not marker.exists() or marker.read_bytes() != lock.read_bytes():
        print(f"Setting up {environment} (needed once)...", file=sys.stderr)
        venv.create(environment, with_pip=True, clear=True, symlinks=True)
        wanted = ["atheris", "--constraint", str(lock), "--editable", str(PROJECT)]
        if subprocess.call([python, "-m", "pip", "install", "--quiet", *wanted]):
            sys.exit("Installing the dependencies failed; pip's message is above.")
        marker.write_bytes(lock.read_bytes())
    return python


def fuzz(python: Path, name: str, work: Path, seconds: int) -> bool:
    """The corpus stays, so that each run goes on from the last."""
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={work / name}-", "-print_final_stats=1"]
    command = [str(python), "-m", "fuzz.worker", name, str(work / "corpus" / name), *options, *LIMITS]
    result = subprocess.run(command, cwd=PROJECT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    log = work / f"{name}.log"
    log.write_bytes(result.stdout)
    runs = re.search(rb"number_of_executed_units: (\d+)", result.stdout)
    verdict = f"FAILED, see {log}" if result.returncode else "ok"
    print(f"{name:24}{int(runs[1]) if runs else 0:>12,} runs  {verdict}", flush=True)
    return not result.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="by default, all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--work", default=PROJECT / "fuzz/work", help="for the environment and the findings")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    work = Path(os.path.abspath(options.work))
    python = set_up(work / "venv")
    known = subprocess.check_output([python, "-m", "fuzz.worker"], cwd=PROJECT, text=True).split()
    if unknown := set(options.targets) - set(known):
        parser.error(f"there is no target {min(unknown)}; there are: {', '.join(known)}")
    passed = [fuzz(python, name, work, options.seconds) for name in options.targets or known]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
