"""A commit gives the files that a checkout of it has, wherever the package lies."""

import os
import random
import shutil
from functools import partial

import pytest
from helpers import Clone

from torchrec_asv.core.errors import UserError
from torchrec_asv.project import TORCHREC
from torchrec_asv.reach.target_files import Tree
from torchrec_asv.sources.checkout import source_from_folder
from torchrec_asv.sources.commit_edits import Edits
from torchrec_asv.sources.layout import Layout
from torchrec_asv.sources.locate import open_history

INIT, CORE = "torchrec/__init__.py", "torchrec/core.py"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture
def fork(tmp_path):
    return Clone(tmp_path / "fork", files={INIT: "", CORE: "X = 1\n"})


def files_in(source):
    with source.open() as archive:
        return {name: archive.read(name) for name in archive.namelist() if "/." not in name}


def source_at(path, revision="HEAD", package=()):
    history = open_history(str(path), path, Layout(named=tuple(package)))
    return history.source(history.commit(revision))


def committed(fork):
    """The files of a new commit, which must be those of a fresh checkout of it."""
    commit = fork.commit("Change")
    fresh = fork.path.with_name(commit)
    fork.git("clone", "-q", "--recurse-submodules", ".", str(fresh))
    files = files_in(source_at(fork.path))
    assert files == files_in(source_from_folder(fresh, Layout()))
    return files


def link(fork, name, target):
    (fork.path / name).parent.mkdir(parents=True, exist_ok=True)
    (fork.path / name).symlink_to(target)


def test_a_plain_package_keeps_the_key_that_stored_epochs_were_made_with(fork):
    assert source_at(fork.path).key == fork.git("rev-parse", "HEAD:torchrec")[:16]


def test_links_are_followed(fork):
    fork.write("shared/inner/deep.py", "DEEP = 1\n")
    link(fork, "torchrec/alias.py", "core.py")
    link(fork, "torchrec/shared", "../shared")
    link(fork, "shared/chained.py", "../torchrec/alias.py")
    for name, target in {"dangling.py": "no", "loop.py": "loop.py", "up": "..", "me": "."}.items():
        link(fork, f"torchrec/{name}", target)
    assert committed(fork) == {
        INIT: b"",
        CORE: b"X = 1\n",
        "torchrec/alias.py": b"X = 1\n",
        "torchrec/shared/chained.py": b"X = 1\n",
        "torchrec/shared/inner/deep.py": b"DEEP = 1\n",
    }
    before = source_at(fork.path)
    fork.write("shared/inner/deep.py", "DEEP = 2\n")
    fork.commit("Edit behind the link")
    assert source_at(fork.path) != before


def test_a_folder_is_read_through_a_link_to_code_and_not_to_a_data_set(fork, tmp_path):
    for name in ("code/extra.py", "data/day_0.npy"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
        link(fork, f"torchrec/{name[:4]}", tmp_path / name[:4])
    assert set(files_in(source_from_folder(fork.path, Layout()))) == {
        INIT,
        CORE,
        "torchrec/code/extra.py",
    }


def test_the_package_may_be_a_link(fork):
    before = files_in(source_at(fork.path))
    fork.git("mv", "torchrec", "pkg")
    link(fork, "torchrec", "pkg")
    assert committed(fork) == before


@pytest.mark.parametrize("target", ["../../outside.py", "{}/outside.py"])
def test_a_link_out_of_the_repository_fails_its_commit_alone(fork, tmp_path, target):
    (tmp_path / "outside.py").write_text("")
    link(fork, "torchrec/local.py", target.format(tmp_path))
    fork.commit("Link")
    source = source_at(fork.path)
    assert "torchrec/local.py is a link that leaves the repository" in source.refusal
    with pytest.raises(OSError, match="leaves the repository"):
        exec(files_in(source)[INIT])


@pytest.mark.parametrize("folder", ["", "torchrec/"])
def test_attributes_act_as_in_a_checkout_and_not_as_in_an_archive(fork, folder):
    fork.git("config", "core.splitIndex", "true")
    fork.write("torchrec/stamp.py", "ID = '$Format:%H$'\n")
    fork.write("torchrec/table.csv", "a\nb\n")
    (fork.path / "torchrec/old.py").write_bytes(b"# coding: latin-1\nE = '\xe9'\n")
    rules = "core.py export-ignore", "stamp.py export-subst", "*.csv text eol=crlf"
    encoding = "old.py working-tree-encoding=ISO-8859-1"
    fork.write(f"{folder}.gitattributes", "\n".join([*rules, encoding]))
    assert committed(fork) == {
        INIT: b"",
        CORE: b"X = 1\n",
        "torchrec/stamp.py": b"ID = '$Format:%H$'\n",
        "torchrec/table.csv": b"a\r\nb\r\n",
        "torchrec/old.py": b"# coding: latin-1\nE = '\xe9'\n",
    }
    before = sorted(fork.path.rglob("*"))
    assert files_in(source_at(fork.path, "HEAD~1")) == {INIT: b"", CORE: b"X = 1\n"}
    assert sorted(fork.path.rglob("*")) == before


def test_a_filter_supplies_a_pointers_content_and_a_bare_pointer_is_refused(fork, capsys):
    fork.write(".gitattributes", "*.bin filter=lfs\n")
    fork.write("torchrec/weights.bin", POINTER)
    fork.commit("Add a file that nothing names")
    assert files_in(source_at(fork.path))["torchrec/weights.bin"] == POINTER.encode()
    assert "weights.bin is a Git LFS pointer" in capsys.readouterr().err
    fork.write(CORE, "open('weights.bin')\n")
    commit = fork.commit("Name it")
    with pytest.raises(UserError, match=f"{commit[:8]} .*weights.bin is a Git LFS pointer"):
        source_at(fork.path).open()
    with pytest.raises(UserError, match="git lfs pull"):
        source_from_folder(fork.path, Layout())
    fork.git("config", "filter.lfs.smudge", "sed -n '$s/.*/content/p'")
    assert files_in(source_at(fork.path))["torchrec/weights.bin"] == b"content\n"


def test_a_submodule_is_read_at_its_commit_or_refused(fork, tmp_path):
    library = Clone(tmp_path / "library", files={"fast.py": "V = 1\n"})
    fork.git("submodule", "add", "-q", str(library.path), "torchrec/vendored")
    fork.write(CORE, "from .vendored import fast\n")
    assert committed(fork)["torchrec/vendored/fast.py"] == b"V = 1\n"
    library.write("fast.py", "V = 2\n")
    library.commit("Edit")
    fork.git("submodule", "update", "-q", "--remote")
    assert committed(fork)["torchrec/vendored/fast.py"] == b"V = 2\n"
    assert files_in(source_at(fork.path, "HEAD~1"))["torchrec/vendored/fast.py"] == b"V = 1\n"
    history = open_history("fork", tmp_path, Layout())
    assert Edits(history, history.log("HEAD")).files_of(2) == ["torchrec/vendored/fast.py"]

    fork.git("clone", "-q", ".", str(tmp_path / "plain"))
    for read in (source_at, partial(source_from_folder, layout=Layout())):
        with pytest.raises(UserError, match=r"torchrec/vendored .*git submodule update --init"):
            read(tmp_path / "plain").open()


def test_a_sparse_checkout_is_no_working_tree_but_has_whole_commits(fork):
    fork.git("sparse-checkout", "set", "--no-cone", f"/{INIT}")
    assert CORE in files_in(source_at(fork.path))
    with pytest.raises(UserError, match=r"core\.py is outside the sparse checkout"):
        source_from_folder(fork.path, Layout())


@pytest.mark.parametrize("left_out", ["blob:none", "tree:0"])
def test_a_partial_clone_fetches_a_commits_files_at_once(fork, tmp_path, left_out):
    for number in range(20):
        fork.write(f"torchrec/m{number}.py", f"N = {number}\n")
    expected = committed(fork)
    fork.git("config", "uploadpack.allowFilter", "true")
    partial = tmp_path / "partial"
    fork.git("clone", "-qn", f"--filter={left_out}", fork.path.as_uri(), str(partial))
    assert files_in(source_at(partial)) == expected
    assert len(list(partial.glob(".git/objects/pack/*.pack"))) <= 4


def test_a_package_that_moves_is_the_same_code(fork):
    (fork.path / "python").mkdir()
    fork.git("mv", "torchrec", "python")
    moved = fork.commit("Move")
    history = open_history("fork", fork.path.parent, Layout())
    before, after = map(history.source, history.log("HEAD"))
    assert before == after
    assert (before.subfolder, after.subfolder, history.subfolder(moved)) == ("", *["python/"] * 2)
    assert Edits(history, history.log("HEAD")).files_of(1) == []
    fork.write(f"python/{CORE}", "X = 2\n")
    (edit,) = Tree(after, TORCHREC).edits_to(
        Tree(source_from_folder(fork.path, Layout()), TORCHREC)
    )
    assert (edit.file, edit.name) == (CORE, "X")


def test_one_of_several_copies_must_be_named(fork):
    for name in ("ours", "theirs"):
        fork.write(f"{name}/{INIT}", name)
    fork.commit("Copy")
    assert CORE in files_in(source_at(fork.path))
    fork.git("rm", "-rq", "torchrec")
    fork.commit("Remove the one at the top")
    with pytest.raises(UserError, match=r"ours/torchrec, theirs/torchrec.*`package`"):
        source_at(fork.path)
    for named in ("theirs/torchrec", "theirs"):
        assert files_in(source_at(fork.path, package=[named])) == {INIT: b"theirs"}
        assert files_in(source_from_folder(fork.path, Layout(named=(named,)))) == {INIT: b"theirs"}
    assert files_in(source_from_folder(fork.path / "ours", Layout(named=("theirs",)))) == {
        INIT: b"ours"
    }
    with pytest.raises(UserError, match=f"{fork.first[:8]} .* but it has torchrec. If it moved"):
        source_at(fork.path, fork.first, ["ours"])
    assert CORE in files_in(source_at(fork.path, fork.first, ["ours", "torchrec"]))


@pytest.mark.parametrize("seed", range(3))
def test_edits_agree_with_each_commits_files_through_any_rearrangement(tmp_path, seed):
    draw = random.Random(seed)
    fork = Clone(tmp_path / "fork", files={"README": "", "shared/a.py": ""})
    home = fork.path / "torchrec"
    for step in range(20):
        action = draw.choice(["edit", "edit", "remove", "link", "behind", "move", "drop"])
        file = home / draw.choice(["a.py", "é b.py", "sub/c.py"])
        file.parent.mkdir(parents=True, exist_ok=True)
        (home / "__init__.py").touch()
        if action in ("edit", "remove", "link"):
            file.unlink(missing_ok=True)
        if action == "edit":
            file.write_text(f"X = {step}\n")
        elif action == "link":
            file.symlink_to(os.path.relpath(fork.path / "shared/a.py", file.parent))
        elif action == "behind":
            fork.write("shared/a.py", f"X = {step}\n")
        elif action == "move":
            (fork.path / f"at{step}").mkdir()
            home = home.rename(fork.path / f"at{step}/torchrec")
        elif action == "drop" and step < 12:
            shutil.rmtree(home)
        fork.commit(action)
    history = open_history("fork", tmp_path, Layout())
    line = history.log("HEAD")
    edits, before = Edits(history, line), {}
    for index, commit in enumerate(line):
        files = files_in(history.source(commit)) if history.package_at(commit.id) else {}
        assert {name: edits.read(index, name) for name in files} == files
        assert sorted(edits.files_of(index)) == sorted(
            {n for n, _ in files.items() ^ before.items()}
        )
        before = files
