#!/usr/bin/env python3
"""Measure `erase` on daily snapshots of a large home in which one key was pasted.

    erase.py build WORK --mb 2500 --snapshots 30   make the home and its repository
    erase.py run WORK                              list the secrets, then erase the key

The key is in one chat of each app from the first snapshot on, and is pasted again on every tenth day.
"""

import argparse
import json
import random
import string
import zlib
from dataclasses import asdict
from pathlib import Path

import make_home as homes
from measure import Program, make_home


def github_token() -> str:
    """Return a made-up token with a valid checksum."""
    digits = string.digits + string.ascii_uppercase + string.ascii_lowercase
    body = "".join(random.Random(1).choices(digits, k=30))
    number = zlib.crc32(body.encode())
    return "ghp_" + body + "".join(digits[number // 62**place % 62] for place in reversed(range(6)))


def paste_key(path: Path) -> None:
    home = homes.Home(path, 1)
    for tool in homes.SHARE_OF_CURSOR_SIZE:
        chat = home.rng.choice([chat for chat in home.chats if chat.tool == tool])
        steps = list(home.turn(chat))
        steps[0].text = f"Deploy it with {github_token()} please"
        getattr(home, tool.replace("-", "_"))(chat, steps)
    home.db.close()
    truth = {"clock": home.clock, "chats": [asdict(chat) for chat in home.chats]}
    homes.write(path / "truth.json", json.dumps(truth))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["build", "run"])
    parser.add_argument("work", type=Path)
    parser.add_argument("--mb", type=float, default=2500, help="size of Cursor's database")
    parser.add_argument("--snapshots", type=int, default=30)
    args = parser.parse_args()
    work = args.work.resolve()
    home = work / "home"
    chatbak = Program("chatbak", home, work)
    if args.action == "build":
        make_home("create", home, "--mb", args.mb)
        for day in range(args.snapshots):
            if day:
                make_home("day", home, "--mb", 15)
            if day % 10 == 0:
                paste_key(home)
            print(f"snapshot {day + 1}: {chatbak.run('snapshot')}", flush=True)
        return
    listing = chatbak.run("secrets", "--json")
    print(f"secrets: {listing}", flush=True)
    secrets = json.loads(listing.output)["secrets"]
    (key,) = (secret for secret in secrets if secret["preview"].endswith(github_token()[-4:]))
    erasing = chatbak.run("erase", "--secret", key["id"], "--yes", "--json")
    print(f"erase, {json.loads(erasing.output)['snapshots']} snapshots: {erasing}")


if __name__ == "__main__":
    main()
