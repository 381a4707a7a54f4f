import hashlib
import json
import shutil
import subprocess
import tarfile

import pytest

from backup_tool.system import age
from tests.support.archives import members, write_tar
from tests.support.cursor import TOKEN, CursorHome
from tests.support.installed import installed
from tests.support.world import PROJECT, mostly_slow, overwrite, sql, tree, write

MANIFEST = "chatbak-archive.json"


@pytest.fixture
def file(world):
    return world.folder / "my chats.tar.zst"


@pytest.fixture
def archived(world, claude, file):
    claude.chat("in-api", "one", "two", project="/p/api")
    claude.chat("in-web", "three", "four", project="/p/web")
    world.snapshot()
    world.run("archive", "latest", file)
    return file


def test_stock_tar_and_zstd_unpack_it(world, archived):
    out = world.folder / "out"
    out.mkdir()
    plain = subprocess.run([installed("zstd"), "-dc", archived], capture_output=True, check=True).stdout
    subprocess.run([installed("tar"), "-xf", "-"], input=plain, cwd=out, check=True)
    files = tree(out)
    manifest = json.loads(files.pop(MANIFEST))
    assert files == tree(world.home)
    sums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert {entry["name"]: entry["sha256"] for entry in manifest["files"]} == sums
    assert "never replaced" in world.run("archive", "latest", archived, code=1).err


def test_no_login_is_left_in_rows_free_pages_or_spare_copies(world, cursor, file):
    cursor.chat("c", "one", "two")
    cursor.put("secret://mcp", TOKEN, "ItemTable")
    cursor.put("cursorAuth/old", "an-old-token" * 2000, "ItemTable")
    cursor.sql("PRAGMA secure_delete = OFF; DELETE FROM ItemTable WHERE key = 'cursorAuth/old'")
    assert b"an-old-token" in cursor.database.read_bytes()
    shutil.copy(cursor.database, f"{cursor.database}.backup")
    broken = shutil.copy(cursor.database, cursor.database.with_name("state.vscdb.corrupted.1"))
    overwrite(broken, 0, b"not a database at all")
    write(broken.with_name(f"{broken.name}-wal"), TOKEN)
    world.snapshot(code=None)
    result = world.json("archive", "latest", file, code=3)
    assert [text for text in result["warnings"] if "corrupted.1" not in text] == []
    files = members(file)
    assert sum(name.endswith(("globalStorage/state.vscdb", ".backup")) for name in files) == 2
    assert not any(secret in data for data in files.values() for secret in (TOKEN.encode(), b"an-old-token"))

    cursor.delete("c")
    cursor.chat("newer")
    assert world.restore(world.json("import", file)["id"], "--exact", code=None) == {
        "c": "restore",
        "newer": "remove",
    }
    assert sql(cursor.database, "SELECT value FROM ItemTable WHERE key = 'cursorAuth/accessToken'") == [
        (TOKEN,)
    ]


def test_filters_narrow_it(world, claude, cursor, file):
    cursor.chat("wanted", project="/p/api")
    cursor.chat("unrelated", project="/p/web")
    claude.chat("also-wanted", "one", "two", project="/p/api")
    world.snapshot()
    for options, expected in (
        (("--project", "api"), {"wanted", "also-wanted"}),
        (("--tool", "claude-code"), {"also-wanted"}),
        (("--chat", "wanted"), {"wanted"}),
    ):
        world.run("archive", "latest", file, *options)
        assert not any(
            word in data for data in members(file).values() for word in (b"unrelated", TOKEN.encode())
        )
        assert world.chats("--snapshot", world.json("import", file)["id"]).keys() == expected
        file.unlink()
    assert "No chat" in world.run("archive", "latest", file, "--project", "other", code=1).err
    assert not file.exists()


def test_an_import_makes_nothing_look_lost_and_stands_in_for_nothing(world, claude, archived):
    (full,) = world.json("snapshots")["snapshots"]
    world.run("archive", "latest", world.folder / "some", "--chat", "in-api")
    some, whole = (world.json("import", path)["id"] for path in (world.folder / "some", archived))
    assert world.lost() == world.changes(full["id"], some) == world.changes(whole, some) == {}
    assert world.json("diff")["changes"] == []
    assert world.json("diff", "latest")["from"]["id"] == full["id"]
    assert "only some chats" in world.run("restore", some, "--exact", "--yes", code=2).err
    assert world.json("status")["ok"]

    claude.delete("in-web")
    assert [change["id"] for change in world.snapshot()["changes"]] == ["in-web"]
    kept = {entry["id"]: entry["reasons"] for entry in world.json("prune", "--keep-last", 1)["kept"]}
    assert kept[some] == kept[whole] == ["imported"]
    assert "only copy" in kept[full["id"]][0]


def test_an_archive_from_another_machine_is_no_loss_here(world, archived):
    home = world.folder / "colleague"
    home.mkdir()
    there = ("--home", home, "--repo", world.folder / "their repo")
    world.run("import", archived, *there)
    assert world.lost(*there) == {}
    assert world.restore("latest", *there) == {"in-api": "restore", "in-web": "restore"}


def edit_manifest(files, **fields):
    manifest = json.loads(files[MANIFEST])
    manifest["files"][0] |= fields
    return files | {MANIFEST: json.dumps(manifest).encode()}


BAD = {
    "checksum": (lambda files, name: files | {name: files[name].replace(b"one", b"two")}, "checksum"),
    "larger": (lambda files, name: files | {name: files[name] + bytes(5 << 20)}, "not the declared"),
    "missing": (lambda files, name: {n: data for n, data in files.items() if n != name}, "lacks"),
    "undeclared": (lambda files, _: files | {"extra": b"x"}, "does not list"),
    "up": (lambda files, _: files | {"../out": b"x"}, "could lead out"),
    "absolute": (lambda files, _: files | {"/out": b"x"}, "could lead out"),
    "declared-up": (lambda files, _: edit_manifest(files, path="projects/../../../out"), "could lead out"),
    "backslash": (lambda files, _: edit_manifest(files, path="..\\out"), "could lead out"),
    "symlink": (lambda files, name: files | {name: {"type": tarfile.SYMTYPE, "linkname": "x"}}, "link"),
    "hard-link": (lambda files, name: files | {name: {"type": tarfile.LNKTYPE, "linkname": "x"}}, "link"),
    "huge-header": (lambda files, name: files | {name: {"pax_headers": {"x": "x" * (3 << 20)}}}, "more than"),
    "wrong-type": (lambda files, _: edit_manifest(files, size="9"), "].size`"),
    "no-manifest": (lambda files, name: {name: files[name]}, "import DIR"),
    "not-json": (lambda files, _: files | {MANIFEST: b"[" * 9999}, "not valid"),
    "newer": (lambda files, _: files | {MANIFEST: b'{"format": 3}'}, "format version 3"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_archive_is_refused_and_leaves_nothing(world, fault):
    files, (spoil, message) = members(PROJECT / "fixtures/archive-1.tar.zst"), BAD[fault]
    name = next(name for name in files if name.endswith("gone.jsonl"))
    bad = write_tar(world.folder / "bad", spoil(files, name))
    assert message in world.run("import", bad, code=1).err
    assert not world.repo.exists()
    if fault in ("checksum", "missing"):  # these are met only after some of it has been stored
        world.run("import", PROJECT / "fixtures/archive-1.tar.zst")
        before = tree(world.repo)
        assert message in world.run("import", bad, code=1).err
        assert tree(world.repo) == before


@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_an_archive_that_is_cut_short_is_refused(world, share):
    data = (PROJECT / "fixtures/archive-1.tar.zst").read_bytes()
    cut = write(world.folder / "cut", data[: int(len(data) * share)])
    assert world.json("import", cut, code=1)["error"]["code"] == "bad-archive"


def test_the_first_format_still_opens_also_when_packed_again(world):
    frozen = PROJECT / "fixtures/archive-1.tar.zst"
    files = members(frozen)
    files[MANIFEST] = b"\xef\xbb\xbf" + files[MANIFEST].replace(b"\n", b"\r\n")
    again = {"./": {"type": tarfile.DIRTYPE}} | {f"./{name}": data for name, data in files.items()}
    for path in (frozen, write_tar(world.folder / "again", again)):
        assert world.texts("kept", "--snapshot", world.json("import", path)["id"]) == [
            "a question",
            "an answer",
        ]


@pytest.mark.slow
@pytest.mark.parametrize("is_large", [False, True])
def test_an_encrypted_archive(world, archived, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr("backup_tool.engine.archive.encryption.IN_MEMORY", 0)
    locked = world.folder / "locked.age"
    assert "CHATBAK_PASSPHRASE" in world.run("archive", "latest", locked, "--encrypt", code=2).err
    monkeypatch.setenv("CHATBAK_PASSPHRASE", "the right one")
    key_file = world.json("archive", "latest", locked, "--encrypt")["key_file"]
    assert locked.read_bytes().startswith(age.SIGNATURE)
    assert world.json("import", locked)["chats"] == 2
    monkeypatch.setenv("CHATBAK_PASSPHRASE", "a wrong one")
    assert world.json("import", locked, code=1)["error"]["code"] == "wrong-passphrase"
    assert not list((world.repo / "tmp").iterdir())
    assert bool(key_file) == is_large


COPIES = {
    "as named": ("", "Cursor", ""),
    "in a folder": ("", "Cursor", ".."),
    "renamed": ("", "Cursor 2025", ""),
    "User": ("User", "User", ""),
    "globalStorage": ("User/globalStorage", "globalStorage", ".."),
    "the database alone": ("User/globalStorage", "from the old mac", ""),
}


@pytest.mark.parametrize("shape", mostly_slow(COPIES))
def test_a_copy_made_by_hand_brings_back_what_went_before_any_snapshot(world, cursor, shape):
    inside, name, given = COPIES[shape]
    cursor.chat("gone", "one", "two", transcript=False)
    copy = shutil.copytree(cursor.data / inside, world.folder / "backup" / name)
    cursor.delete("gone")
    cursor.chat("newer")
    world.snapshot()
    before = tree(copy)
    assert world.json("import", copy / given)["tools"]["cursor"]["chats"] == 1
    assert tree(copy) == before
    assert world.lost() == {"gone": "vanished"}
    assert world.restore() == {"gone": "restore"}
    assert set(cursor.sidebar()) == {"gone", "newer"}


@pytest.mark.parametrize("name", mostly_slow(["Cursor", ".config/Cursor"]))
def test_a_copy_belongs_where_a_home_of_another_system_has_the_app(world, name):
    cursor = CursorHome(world.home, layout="macos").install()
    cursor.chat("gone", "one", "two", transcript=False)
    shutil.copytree(cursor.data, world.folder / "backup" / name)
    cursor.delete("gone")
    world.run("import", world.folder / "backup")
    assert world.restore() == {"gone": "restore"}
    assert set(cursor.sidebar()) == {"gone"}


def test_an_imported_chat_can_be_dismissed(world, claude):
    claude.chat("gone", "one", "two")
    shutil.copytree(world.home / ".claude", world.folder / "backup/claude")
    claude.delete("gone")
    world.run("import", world.folder / "backup")
    assert world.lost() == {"gone": "vanished"}
    world.run("dismiss", "gone")
    assert world.lost() == {}


@pytest.mark.slow
def test_two_copies_of_one_folder_and_none_at_all(world):
    for name in ("march", "may"):
        CursorHome(world.folder / "backup" / name).chat(name, transcript=False)
    assert "Import it by itself" in world.run("import", world.folder / "backup", code=3).err
    assert (
        "No chats were found"
        in world.run("import", write(world.folder / "x/plans/a.md", "a").parents[1], code=1).err
    )
    assert "no file or folder" in world.run("import", world.folder / "nothing", code=1).err


def test_an_import_hides_none_of_another_hosts_chats(world, archived):
    world.run("archive", "latest", world.folder / "some", "--chat", "in-api")
    world.run("import", world.folder / "some")
    CursorHome(world.folder / "desktop").chat("mine")
    world.snapshot("--home", world.folder / "desktop")
    hits = world.json("search", "four", "--home", world.folder / "desktop")["hits"]
    assert [(hit["id"], hit["lost"]) for hit in hits] == [("in-web", False)]


def test_restoring_an_import_says_that_it_passes_over_a_forgotten_chat(world, claude, archived):
    claude.delete("in-web")
    world.run("forget", "in-web", "--yes")
    imported = world.json("import", archived)["id"]
    result = world.run("restore", imported, "--yes")
    assert "--chat" in result.out + result.err
    assert world.restore(imported, "--chat", "in-web") == {"in-web": "restore"}


def test_an_archive_is_not_written_into_the_repository(world, archived):
    """A stray file among the snapshots stops every prune."""
    before = tree(world.repo)
    assert "inside" in world.run("archive", "latest", world.repo / "snapshots/a.tar.zst", code=2).err
    assert tree(world.repo) == before
