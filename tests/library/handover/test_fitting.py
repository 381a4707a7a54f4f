"""Fitting any stream of messages into a budget, in a form that model APIs accept."""

from hypothesis import given
from hypothesis import strategies as st

from backup_tool import Chat, Entry, Message, ToolCall, Transcript, Trim
from backup_tool.library.entry import FileUse
from backup_tool.library.handover.fitting import SMALLEST_BUDGET, fit
from backup_tool.model.chat import Store
from backup_tool.model.outline import Outline, OutlineRef

CHAT = Chat(tool="cursor", id="c", store=Store("", ""), outline=OutlineRef.to(Outline()), project="/p")
TEXTS = st.builds(
    lambda text, times: text * times,
    st.sampled_from(["", " \n", "\ufeff", "word ", "日本🍣", "\ud83d", "\x1b[1m"]),
    st.sampled_from([1, 30, 3000]),
)
MESSAGES = st.builds(
    Message,
    id=st.just(""),
    role=st.sampled_from(["user", "assistant", "tool", "system"]),
    text=TEXTS,
    tools=st.lists(st.builds(ToolCall, st.just("Bash"), TEXTS, TEXTS), max_size=2).map(tuple),
    is_summary=st.booleans(),
)


def fitted(messages, budget, files=()):
    entry = Entry(CHAT, files=tuple(FileUse(f"/p/{name}", "edited") for name in files))
    transcript = Transcript(entry, messages, Trim())
    return [text for exchange in fit(transcript, budget) for text in exchange], transcript.cuts


def exchanges(numbers):
    for number in numbers:
        yield Message("", "user", f"<prompt {number}>")
        yield Message("", "assistant", f"<reply {number}> {'word ' * 50}".strip())


@given(st.lists(MESSAGES, max_size=25), st.integers(SMALLEST_BUDGET, 3000), st.integers(0, 200))
def test_any_chat_fits_and_no_turn_is_blank(messages, budget, files):
    texts, _ = fitted([*messages, Message("", "assistant", "the end")], budget, map(str, range(files)))
    assert all(text.strip(" \n\ufeff") for text in texts)
    assert len("".join(texts).encode()) <= 3 * budget
    assert "carried over from Cursor" in texts[0]


def test_a_chat_that_fits_is_whole():
    messages = [Message("", "user", "long " * 1500 + "prompt"), *exchanges(range(3))][:-1]
    texts, cuts = fitted(messages, 3000)
    assert [message.text for message in messages if message.text not in "".join(texts)] == []
    assert str(cuts) == ""


def test_a_long_chat_keeps_its_first_prompt_summaries_files_and_latest_turns():
    summaries = [Message("", "system", f"<summary {number}>", is_summary=True) for number in (1, 2)]
    messages = [*exchanges(range(300)), summaries[0], *exchanges(range(300, 600)), summaries[1]]
    messages += exchanges(range(600, 900))
    texts, cuts = fitted(messages, 2000, ["src/a.py"])
    text = "".join(texts)
    in_order = [
        "<prompt 0>",
        "src/a.py (edited)",
        "<summary 1>",
        "<summary 2>",
        "<prompt 890>",
        "<reply 899>",
    ]
    assert sorted(in_order, key=text.index) == in_order
    assert cuts.messages == len(messages) - text.count("<")
    assert f"{cuts.messages:,} messages left out" in texts[0]
    assert len(text.encode()) > 0.85 * 3 * 2000


def test_neither_a_long_run_of_tools_nor_a_huge_message_pushes_out_the_last_prompt():
    calls = [Message("", "assistant", tools=(ToolCall("Bash", f"step {n}", "ok"),)) for n in range(2000)]
    huge = Message("", "assistant", f"<start>{'log ' * 100_000}<end>")
    texts, cuts = fitted([*exchanges(range(3)), *calls, huge], 1000)
    wanted = ("<prompt 0>", "<prompt 2>", "step 1999", "<start>", "<end>")
    assert [word for word in wanted if word not in "".join(texts)] == []
    assert cuts.characters > 390_000
