import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import apsw
import pytest

from backup_tool import Chatbak, Progress
from backup_tool.library.search import indexing
from tests.support.embedding_model import model_folder, use_model

pytestmark = pytest.mark.slow

KEY = "sk-ant-" + "a1B2" * 10
PETS = {
    "puppy": ("Our puppy keeps chewing the furniture", "Give the dog a toy, and walk him twice a day."),
    "leash": ("My dog pulls on the leash during walks", "Stop whenever he pulls, and reward the dog."),
    "barking": ("The dog barks all night long", "Tire the dog out with a long walk and a toy."),
}
MONEY = {
    "taxes": ("When is my income tax return due?", "File the tax forms with the revenue office by April."),
    "refund": ("How do I claim a tax refund?", "Report the overpaid income tax on your return."),
    "deduct": ("Can I deduct my home office from tax?", "Yes, that expense lowers your taxable income."),
}
BREAD = ("My sourdough does not rise", "Feed the starter more flour, and bake it in a hotter oven.")


@pytest.fixture
def chats(world, claude):
    use_model(world)
    for name, texts in (PETS | MONEY).items():
        claude.chat(name, *texts, title=False)
    claude.chat("bread", *BREAD, title=False, project="/p/bakery")


@pytest.fixture
def near(find):
    return lambda query, **options: find(query, semantic=True, **options)


def index_files(world):
    return list(world.folder.glob("own-home/**/search.sqlite*"))


def vectors(world):
    with closing(apsw.Connection(str(min(index_files(world))))) as database:
        return {data for (data,) in database.execute("SELECT data FROM vectors") if data}


def test_a_chat_is_found_by_other_words_and_marked(world, chats, find, near):
    assert find("yeasty loaves") == []
    (hit,) = world.json("search", "--semantic", "yeasty", "loaves")["hits"]
    assert (hit["id"], hit["by_meaning"], hit["loose"], hit["missing"]) == (
        "bread",
        True,
        True,
        ["yeasty", "loaves"],
    )
    assert hit["snippet"] in BREAD
    assert "[by meaning] My sourdough" in world.run("search", "--semantic", "yeasty loaves").out
    first, *others = world.json("search", "--semantic", "puppy")["hits"]
    assert (first["id"], first["by_meaning"]) == ("puppy", False)
    assert {hit["id"] for hit in others} == {"leash", "barking"}
    assert near("quantum chromodynamics") == near("") == near("\udc80") == []


def test_one_stray_word_does_not_beat_the_meaning(world, claude, chats, find, near):
    claude.chat(
        "stray", "Why is the build turning red?", "The pipeline is dense with old steps.", title=False
    )
    assert find("dense homemade yeasty loaves") == ["stray"]
    assert near("dense homemade yeasty loaves") == ["bread", "stray"]


def test_chats_with_every_word_of_a_question_do_not_bury_its_answer(world, claude, find, near):
    use_model(world)
    padding = "The linker fails on the release build, so check its flags. " * 4
    claude.chat("words", "Does Maria have a pet name for the release?")
    for number in range(5):
        claude.chat(f"c{number}", f"{padding} Ask Maria. {padding}", f"{padding} A pet project. {padding}")
    claude.chat("answer", *MONEY["taxes"], "Thanks.", "Maria has a puppy and two kittens at home.")
    question = "What pet does Maria have?"
    assert (find(question).index("answer"), near(question).index("answer")) == (6, 1)
    assert near("maria pet").index("answer") == 6


def test_a_small_home_is_covered_by_the_first_search_however_slow(world, claude, monkeypatch):
    use_model(world)
    claude.chat("long", "Hello there, again", BREAD[1], *(f"Message number {n}" for n in range(70)))
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", count(0.0, 10).__next__)
        answer = world.json("search", "--semantic", "yeasty loaves")
    assert [hit["message"] for hit in answer["hits"]] == [2]
    assert "does not yet cover" not in str(answer["warnings"])


def test_phrases_and_filters_hold(world, claude, chats, near):
    assert near('"our puppy"') == near("Our puppy", case_sensitive=True) == ["puppy"]
    assert near("yeasty loaves", projects=["/p/api"]) == []
    claude.clock += 10 * 86_400
    claude.say("taxes", "Which telescope shows the rings of Saturn?", "Any small one will do.")
    assert near("astronomy planets", roles=["user"]) == ["taxes"]
    assert (
        near("astronomy planets", roles=["assistant"]) == near("astronomy planets", until="2026-06-01") == []
    )


def test_the_middle_of_a_long_prompt_counts_and_narration_does_not(world, claude, near):
    use_model(world)
    filler = "Please look through the settings page and tidy the layout. " * 9
    claude.chat("long", f"{filler}\n```\n{'x = 1;' * 900}\n```\n{' '.join(BREAD)}", title=False)
    for text in ("Let me first see which telescope shows the rings of Saturn.", " ".join(MONEY["taxes"])):
        claude.record("long", "assistant", [{"type": "text", "text": text}])
    assert near("yeasty loaves") == near("money owed to the IRS") == ["long"]
    assert near("astronomy planets") == []


def test_a_chat_that_returns_to_an_earlier_version_is_embedded_again(world, claude, chats, find, near):
    assert near("yeasty loaves") == ["bread"]
    whole = claude.paths["bread"].read_bytes()
    claude.delete("bread")
    claude.chat("bread", "Something else entirely", title=False, project="/p/bakery")
    assert find("entirely") == ["bread"]
    claude.paths["bread"].write_bytes(whole)
    assert near("yeasty loaves") == ["bread"]


def test_a_snippet_is_redacted(world, claude):
    use_model(world)
    claude.chat("leaky", f"{BREAD[0]} {KEY}")
    (hit,) = world.api().search("yeasty loaves", semantic=True, redact=True)
    assert (hit.by_meaning, hit.snippet.text) == (True, f"{BREAD[0]} [REDACTED]")


def test_similar_chats_need_no_word_in_common(world, claude, chats):
    claude.chat("loaf", "Baking dense loaves", "Knead dough longer, add yeast.", title=False)
    assert world.json("similar", "loaf")["chats"] == []
    assert world.json("similar", "loaf", "--semantic")["chats"][0]["id"] == "bread"
    found = world.api().similar("puppy", semantic=True, limit=2)
    assert {each.entry.chat.id: "dog" in each.words for each in found} == {"leash": True, "barking": True}


def test_tags_are_proposed_and_apply_only_when_accepted(world, chats):
    def tags():
        return {name: chat["tags"] for name, chat in world.chats().items() if chat["tags"]}

    world.run("tag", "add", "puppy", "pets")
    found = {chat["id"]: chat["suggested"] for chat in world.json("tag", "suggest", "--semantic")["chats"]}
    expected = {"leash": ["pets"], "barking": ["pets"]} | {name: ["tax"] for name in MONEY}
    assert found == expected | {"puppy": [], "bread": []}
    lines = world.run("tag", "suggest", "--semantic").out.splitlines()
    assert tags() == {"puppy": ["pets"]}
    for command in (shlex.split(line) for line in lines if line.startswith("  chatbak")):
        world.run(*command[1:])
    assert tags() == expected | {"puppy": ["pets"]}


@pytest.mark.parametrize("how", ["erase chat", "erase project", "erase secret", "ignore", "forget"])
def test_vectors_go_with_their_text(world, claude, near, how):
    use_model(world)
    claude.chat("puppy", *PETS["puppy"])
    near("anything")
    others = vectors(world)
    claude.chat("bread", f"{BREAD[0]} {KEY}", title=False, project="/p/bakery")
    world.snapshot()
    assert near("yeasty loaves") == ["bread"]
    private = vectors(world) - others
    if how != "ignore":
        claude.delete("bread")

    def is_stored():
        files = [path.read_bytes() for path in world.folder.glob("own-home/**/*") if path.is_file()]
        return any(vector in data for vector in private for data in files)

    assert is_stored()
    if how == "erase secret":
        world.run("erase", "--secret", world.json("secrets")["secrets"][0]["id"], "--yes")
    else:
        commands = {
            "erase chat": "erase bread --yes",
            "erase project": "erase --project /p/bakery --yes",
            "ignore": "ignore /p/bakery",
            "forget": "forget bread --yes",
        }
        world.run(*commands[how].split())
    assert not is_stored()
    assert near("yeasty loaves") == (["bread"] if how == "erase secret" else [])
    assert others <= vectors(world)


def test_a_deleted_chat_takes_its_vectors_along_at_any_search(world, claude, chats, find, near):
    near("anything")
    before = vectors(world)
    claude.delete("bread")
    find("dog")
    gone = before - vectors(world)
    assert gone
    assert not any(vector in path.read_bytes() for vector in gone for path in index_files(world))


def test_damaged_vectors_are_made_again(world, chats, near):
    near("anything")
    with closing(apsw.Connection(str(min(index_files(world))))) as database:
        database.execute("UPDATE vectors SET data = substr(data, 2)")
    assert near("yeasty loaves") == ["bread"]


def test_a_large_backlog_goes_newest_first_and_says_what_is_left(world, claude, monkeypatch, near):
    use_model(world)
    claude.chat("oldest", *MONEY["taxes"])
    for number in range(298):
        claude.chat(f"c{number}", "yes", "ok")
    claude.chat("newest", *BREAD)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", count(0.0, 60).__next__)
        hurried = world.json("search", "--semantic", "yeasty loaves")
    assert "nor 268 titles. Search by words does." in hurried["warnings"][-1]
    with monkeypatch.context() as patch:
        # By name, as every suite imports this file, and NumPy does not load under Wine.
        patch.setattr("backup_tool.library.search.meaning.embedding._SMALL_BACKLOG", 40)
        first = world.json("search", "--semantic", "yeasty loaves")
    assert [hit["id"] for hit in first["hits"]] == ["newest"]
    assert "titles" not in first["warnings"][-1]
    later = world.json("search", "--semantic", "money owed to the IRS")
    assert "oldest" not in [hit["id"] for hit in later["hits"]]
    left = [int(answer["warnings"][-1].split(" of 300 chats")[0].split()[-1]) for answer in (first, later)]
    assert left[0] > left[1] > 200
    last = world.json("search", "--semantic", "--wait", "money owed to the IRS")
    assert last["hits"][0]["id"] == "oldest"
    assert "does not yet cover" not in str(last["warnings"])


def test_the_first_answer_does_not_wait_for_a_large_word_index(world, claude, monkeypatch, find):
    use_model(world)
    for name in ("a", "b", "newest", "z"):
        claude.chat(name, "Hello there, again", "The walrus sleeps.")
    claude.say("newest", "And the walrus?", "It is awake.")
    monkeypatch.setattr(indexing, "LARGE_BACKLOG", 1)
    monkeypatch.setattr(indexing, "_FIRST_WAVE", 1)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", count(0.0, 60).__next__)
        first, second = (world.json("search", "--semantic", '"walrus"') for _ in range(2))
        assert len(find("walrus")) == 4  # a search by words alone leaves nothing out
    assert [hit["id"] for hit in first["hits"]] == ["newest"]
    assert "in 3 of 4 chats. 3 of those were not searched by words" in first["warnings"][-1]
    assert {hit["id"] for hit in second["hits"]} == {"newest", "z"}
    assert "does not yet cover" not in str(world.json("search", "--semantic", "walrus")["warnings"])


def test_an_interrupted_run_keeps_its_work(world, claude):
    class Watcher(Progress):
        def __init__(self, *, stops):
            self.stops, self.total, self.done = stops, 0, 0

        @contextmanager
        def stage(self, title, total_bytes=None):
            def advance(amount):
                if title == "Embedding chats":
                    self.total, self.done = total_bytes, self.done + amount
                    if self.stops:
                        raise KeyboardInterrupt

            yield advance

    use_model(world)
    claude.chat("long", *(f"Message number {number}" for number in range(50)))
    first, second = Watcher(stops=True), Watcher(stops=False)
    with pytest.raises(KeyboardInterrupt):
        Chatbak(world.repo, world.home, config=world.config, progress=first).search("x", semantic=True)
    Chatbak(world.repo, world.home, config=world.config, progress=second).search("x", semantic=True)
    assert 0 < first.done == first.total - second.total
    assert second.done == second.total > 0


@pytest.fixture
def hub(monkeypatch):
    """A stand-in for the hub, which serves the real model until it is told to hang up, and notes requests."""
    folder = model_folder()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(f"{self.requestline}\n{self.headers}")
            path = folder / self.path.partition(f"/resolve/{folder.name}/")[2]
            if server.is_up:
                self.send_response(200)
                self.send_header("X-Repo-Commit", folder.name)
                self.send_header("ETag", path.stem)
                self.send_header("Content-Length", str(path.stat().st_size))
                self.end_headers()
            return path

        def do_GET(self):
            self.wfile.write(self.do_HEAD().read_bytes())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.is_up = [], True
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "10")
        yield server
        server.shutdown()


def test_the_model_is_downloaded_once_and_nothing_is_sent(world, claude, hub):
    def search():
        environment = os.environ | {"HF_TOKEN": "hf_private"}
        done = world.run_process("search", "--semantic", "yeasty loaves", "--json", env=environment)
        assert [hit["id"] for hit in json.loads(done.stdout)["hits"]] == ["bread"]
        return done.stderr.decode()

    claude.chat("bread", *BREAD)
    (notice,) = search().splitlines()
    assert "Downloading the model Xenova/all-MiniLM-L6-v2" in notice
    assert [request.split()[0] for request in hub.requests] == ["HEAD", "HEAD", "GET"] * 2
    assert not any(word in str(hub.requests) for word in ("sourdough", "loaves", "hf_private"))
    assert (search(), len(hub.requests)) == ("", 6)


def test_telemetry_is_off_before_the_runtime_starts(world):
    use_model(world)
    code = """import os, sys
def watch(event, details):
    if event == "import" and details[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])
sys.addaudithook(watch)
import backup_tool.__main__"""
    command = [sys.executable, "-c", code, "search", "--semantic", "x", "--quiet"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    assert subprocess.check_output(command, env=environment, text=True).startswith("1\n")


def test_no_network_is_a_clear_error(world, hub):
    hub.is_up = False
    done = world.run_process("search", "--semantic", "x", "--json")
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["code"]) == (1, "no-model")
    assert "could not be downloaded" in error["message"]
    assert "config set search.model" in error["hint"]
    assert b"Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["tokenizer.json", "onnx/model_quantized.onnx"])
def test_a_broken_model_folder_is_a_clear_error(world, name):
    folder = shutil.copytree(model_folder(), world.folder / "my modèl")
    world.run("config", "set", "search.model", folder)
    assert world.json("search", "--semantic", "x")["hits"] == []
    os.truncate(folder / name, 1000)
    broken = world.json("search", "--semantic", "x", code=1)["error"]
    (folder / name).unlink()
    missing = world.json("tag", "suggest", "--semantic", code=1)["error"]
    for error in (broken, missing):
        assert error["code"] == "no-model"
        assert str(folder) in error["message"]
        assert "config unset search.model" in error["hint"]


@pytest.mark.parametrize("package", ["numpy", "onnxruntime", "tokenizers", "huggingface_hub"])
def test_only_search_by_meaning_needs_the_extra(world, claude, package):
    claude.chat("bread", *BREAD)
    code = f"""import sys; sys.modules[{package!r}] = None
from backup_tool.cli.program import run
print([run(command.split()) for command in ("search flour", "tag suggest", "search flour --semantic")])"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[0, 0, 1]"
    assert f"needs the package {package}" in done.stderr
    assert "[semantic]" in done.stderr
