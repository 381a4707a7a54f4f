"""Which chats a query finds, in which order, and which of them are marked as looser."""

import shutil

import pytest

from tests.support.claude_code import ClaudeHome

PADDING = "Nothing much happened here, and then some more of nothing much. " * 20


@pytest.fixture
def ranked(world):
    """The ids of the hits in order. That of a looser one ends in `?`."""

    def search(query, **options):
        hits = world.api().search(query, **options)
        return [f"{hit.entry.chat.id}?" if hit.loose else hit.entry.chat.id for hit in hits]

    return search


def marked(hit):
    return [text for text, is_match in hit.snippet.pieces() if is_match]


def test_every_word_comes_first_and_looser_hits_are_marked(world, claude, ranked):
    claude.chat("both", "signin is broken", *[PADDING] * 8, "It is a race.")
    claude.chat("one", "race race", "a race", "the race again")
    claude.chat("none")
    assert ranked("signin race") == ["both", "one?"]
    hits = world.json("search", "signin race")["hits"]
    assert [(hit["loose"], hit["missing"]) for hit in hits] == [(False, []), (True, ["signin"])]
    printed = world.run("search", "signin race").out
    assert (printed.count("[looser"), "[looser: no signin] About one" in printed) == (1, True)
    assert ranked("what is the zeppelin?") == []


def test_other_forms_of_a_word_count_but_not_in_quotes(world, claude, ranked):
    claude.chat("exact", "the failing test")
    claude.chat("form", "the test fails on retries, as we hoped")
    assert ranked("failing tests") == ["exact", "form"]
    assert ranked("retry") == ranked("hoping") == ["form"]
    assert marked(world.api().search("failing")[1]) == ["fails"]
    assert ranked('"failing test"') == ranked("failing", case_sensitive=True) == ["exact"]
    assert (ranked('"failing test" retries'), ranked('"fail test"')) == (["exact?"], [])


def test_a_typo_is_corrected_only_if_no_chat_has_the_word(world, claude, ranked):
    claude.chat("pool", "the connection pool", "sign in first")
    claude.chat("state", "the state of the pool", "call getUserName")
    for typo in ("conection", "connnection", "connectoin", "konnection", "signin"):
        assert ranked(typo) == ["pool?"], typo
    assert ranked("pool conection") == ["pool?", "state?"]
    assert marked(world.api().search("conection")[0]) == ["connection"]
    assert ranked("stale") == ["state?"]
    claude.chat("stale", "a stale cache")
    assert ranked("stale") == ["stale"]
    assert ranked("poll") == ranked("getUserNome") == ranked('"conection"') == []


def test_filler_does_not_decide_a_question(claude, ranked):
    claude.chat("answer", "Maria rotated keys")
    claude.chat("filler", "Why didn't we do it when the others did? What's that about?")
    assert ranked("When did we rotate Maria's keys, and why didn't we?") == ["answer"]
    assert ranked("why did we") == ["filler"]


def test_among_keywords_a_small_word_counts_but_makes_no_hit(world, claude, ranked):
    claude.chat("in", "log in, log in", "read the log")
    claude.chat("out", "log me out")
    claude.chat("neither", "out of time")
    assert ranked("log out") == ["out", "in?"]
    assert world.api().search("log out")[1].missing == ("out",)
    assert ranked("the zeppelin") == []
    assert ranked("which log") == ranked("a log?") == ["in", "out"]


def test_half_a_key_in_a_title_is_not_suggested_as_a_tag(world, claude):
    claude.chat("c")
    claude.rename("c", "Rotate ghp_Zq81Lm04xTb7…")
    (suggestion,) = world.api().suggest_tags(limit=50)
    assert ("rotate" in suggestion.tags, "zq81lm04xtb7" in suggestion.tags) == (True, False)


def test_a_long_chat_with_all_the_words_somewhere_does_not_bury_the_one_about_them(claude, ranked):
    scattered = ("invoice", "rounding", "export", "wrong")
    claude.chat("long", *(text for word in scattered for text in (word, *[PADDING] * 5)))
    claude.chat("topic", "The invoice export has a rounding bug", "Rounding each invoice line does it.")
    for number in range(4):
        claude.chat(f"other{number}")
    question = "why is the rounding in the invoice export wrong?"
    assert ranked(question) == ["topic?", "long?"]
    claude.chat("close", *[PADDING] * 20, "invoice wrong", "export rounding")
    assert ranked(question) == ["close", "topic?", "long?"]
    assert ranked("invoice export wrong") == ["close", "long", "topic?"]


def test_a_message_with_the_words_together_beats_a_paste_that_has_them(world, claude):
    claude.chat("c", f"walrus {PADDING * 20} tusk", "the tusk of a walrus")
    assert world.api().search("walrus tusk")[0].message == 2


def test_case_counts_for_every_word_across_messages(claude, ranked):
    claude.chat("upper", "Walrus", "Tusk")
    claude.chat("mixed", "Walrus", "tusk")
    assert ranked("Walrus Tusk", case_sensitive=True) == ["upper"]


def test_what_only_another_machine_has_of_a_chat_is_found(world, claude):
    claude.chat("c", "teapot", "two")
    (other := world.folder / "laptop").mkdir()
    laptop = ClaudeHome(other)
    laptop.chat("c", "teapot", "two")
    shutil.copy(claude.paths["c"], laptop.paths["c"])
    laptop.say("c", "heron", "four")
    before_retry = world.snapshot("--home", other)["id"]
    laptop.say("c", "egret", "four", after=2)
    latest = world.snapshot("--home", other)["id"]
    world.snapshot()
    found = [world.json("search", word)["hits"] for word in ("teapot", "heron", "egret")]
    assert [[hit["snapshot"] for hit in hits] for hits in found] == [[None], [before_retry], [latest]]
    assert f"show c --snapshot {latest[:8]}" in world.run("search", "egret").out
    assert (list(world.chats("--all")), world.texts("c")) == (["c"], ["teapot", "two"])
