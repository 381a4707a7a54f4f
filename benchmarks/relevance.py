"""Measure how often a search has the right chat among its first five hits.

    python3 scripts/run.py python benchmarks/relevance.py [MODE...]

MODE is `words` or `semantic`, by default both. The chats and questions in `relevance.toml` are made up and
model-labelled. The model for `semantic` is downloaded into a temporary folder, unless HF_HOME names another.
"""

import json
import os
import sys
import tempfile
import tomllib
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import apsw
from xxhash import xxh32_intdigest

from backup_tool import Chatbak

MODES = {"words": {}, "semantic": {"semantic": True}}
FIRST = 5
RARE = 0.05  # a word is rare if at most this share of the chats have it

Chats = dict[str, list[str]]
Questions = dict[str, dict[str, str]]


def load() -> tuple[Chats, Questions]:
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {name: chat for topic in data["chats"].values() for name, chat in topic.items()}, data["questions"]


def check_halves(chats: Chats, questions: Questions) -> None:
    """Exit unless just the questions in `same_words` share a rare word, in any form, with their answer."""
    tokenizer = apsw.Connection("").fts5_tokenizer("porter", ["unicode61"])

    def stems(text: str) -> set[str]:
        return {stem for _, _, stem in tokenizer(text.encode(), apsw.FTS5_TOKENIZE_DOCUMENT, None)}

    in_chat = {name: stems(" ".join(chat)) for name, chat in chats.items()}
    counts = Counter(stem for found in in_chat.values() for stem in found)
    wrong = []
    for half, answers in questions.items():
        for question, answer in answers.items():
            rare = {stem for stem in stems(question) & in_chat[answer] if counts[stem] <= RARE * len(chats)}
            if bool(rare) != (half == "same_words"):
                wrong.append(f"Not one of {half}: {question} {sorted(rare)}")
    if wrong:
        sys.exit("\n".join(wrong))


def write_home(home: Path, chats: Chats) -> None:
    """Write the chats as Claude Code's, at times that say nothing about their topics."""
    folder = home / ".claude/projects/-work"
    folder.mkdir(parents=True)
    for name, (title, *turns) in chats.items():
        start = 1_750_000_000 + xxh32_intdigest(name.encode()) % 10_000_000
        records = [{"type": "ai-title", "aiTitle": title}]
        for number, text in enumerate(turns):
            role = "assistant" if number % 2 else "user"
            records.append(
                {
                    "type": role,
                    "uuid": f"{name}-{number}",
                    "parentUuid": f"{name}-{number - 1}" if number else None,
                    "sessionId": name,
                    "cwd": "/work",
                    "timestamp": datetime.fromtimestamp(start + 60 * number, UTC).isoformat(),
                    "message": {"role": role, "content": [{"type": "text", "text": text}]},
                }
            )
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))


def leave_real_home(folder: Path) -> None:
    """Keep only the variables that a download needs, so that none leads to the user's chats or settings."""
    needed = ("PATH", "SYSTEMROOT", "HF_", "SSL_", "HTTPS_PROXY")
    for name in [name for name in os.environ if not name.upper().startswith(needed)]:
        del os.environ[name]
    homes = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "WIN_PD_OVERRIDE_LOCAL_APPDATA")
    os.environ.update(dict.fromkeys(homes, str(folder)))


def count_found(chatbak: Chatbak, mode: str, answers: dict[str, str]) -> int:
    return sum(
        answer in [hit.entry.chat.id for hit in chatbak.search(question, limit=FIRST, **MODES[mode])]
        for question, answer in answers.items()
    )


def main(modes: list[str]) -> None:
    if not set(modes) <= set(MODES):
        sys.exit(__doc__)
    chats, questions = load()
    check_halves(chats, questions)
    total = sum(map(len, questions.values()))
    print(f"Recall at {FIRST}: {total} model-labelled questions about {len(chats)} made-up chats")
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        leave_real_home(home)
        write_home(home, chats)
        chatbak = Chatbak(home / "repo", home)
        for mode in modes:
            found = {half: count_found(chatbak, mode, answers) for half, answers in questions.items()}
            halves = ", ".join(f"{half} {found[half] / len(questions[half]):.2f}" for half in found)
            print(f"{mode}: {sum(found.values()) / total:.2f} ({halves})")


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODES))
