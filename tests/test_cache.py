"""Installing into the cache, and freeing it. The stacks here are made of empty wheels."""

import os
import subprocess
import sys
import zipfile

import psutil
import pytest
from fakes import has_ended
from helpers import cli, wait_until
from msgspec.json import encode

from torchrec_asv.core.errors import UserError
from torchrec_asv.stacks import install, pythons, table
from torchrec_asv.stacks.cache_parts import clear_parts
from torchrec_asv.stacks.install import ensure_installed, is_installed, stack_folder
from torchrec_asv.stacks.table import PYTHON_VERSION, Stack, find_stack

# A build that starts a process in a session of its own, and waits for it.
STUCK_BACKEND = """
import subprocess

def get_requires_for_build_wheel(config_settings=None):
    subprocess.run('touch "$BEGUN"; sleep 984', shell=True, start_new_session=True)
"""
STUCK_PROJECT = '[build-system]\nrequires = []\nbuild-backend = "stuck"\nbackend-path = ["."]\n'
INSTALLER = """
import msgspec, sys
from torchrec_asv.stacks import install, table

table._TABLE["shared"] = []
install.ensure_installed(msgspec.json.decode(sys.argv[1], type=table.Stack))
"""
RUNNING_JOB = """
from torchrec_asv.core.cache_folder import cache_dir
from torchrec_asv.core.claims import claim

cache_dir("histories")
claim(cache_dir("stacks") / "used")
print(flush=True)
input()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def index(tmp_path, cache, monkeypatch):
    """A folder of wheels, which is all that pip sees."""
    (folder := tmp_path / "index").mkdir()
    monkeypatch.setitem(table._TABLE, "shared", [])
    monkeypatch.setattr(install.os, "sync", lambda: None)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("PIP_CONSTRAINT", raising=False)
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("TORCHREC_ASV_MIN_FREE_GB", "0")
    return folder


def add_wheel(index, name, tag="py3"):
    with zipfile.ZipFile(index / f"{name}-9.0-{tag}-none-any.whl", "w") as wheel:
        info = f"{name}-9.0.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 9.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def tiny_stack(*packages):
    return Stack(name="tiny", device="cpu", torch="9.0", fbgemm="9.0", packages=packages)


def test_a_killed_install_leaves_nothing_and_the_next_one_recovers(index, tmp_path, monkeypatch):
    add_wheel(index, "torch")
    add_wheel(index, "fbgemm_gpu_cpu")
    monkeypatch.setenv("BEGUN", str(tmp_path / "begun"))
    with zipfile.ZipFile(index / "extra-9.0.zip", "w") as source:
        source.writestr("extra-9.0/pyproject.toml", STUCK_PROJECT)
        source.writestr("extra-9.0/stuck.py", STUCK_BACKEND)
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    stack = tiny_stack("extra")
    with subprocess.Popen([sys.executable, "-c", INSTALLER, encode(stack)]) as installer:
        wait_until(lambda: (tmp_path / "begun").exists() or installer.poll() is not None)
        family = psutil.Process(installer.pid).children(recursive=True)
        installer.kill()
    assert len(family) >= 3
    wait_until(lambda: all(map(has_ended, family)))
    assert not list(temporary.iterdir())
    assert not is_installed(stack_folder(stack))

    add_wheel(index, "extra")
    ensure_installed(stack)
    assert is_installed(folder := stack_folder(stack))
    assert list(folder.glob("lib/*/site-packages/extra-9.0.dist-info"))
    assert not list(folder.glob("tmp*"))


def test_a_python_without_wheels_is_told_which_have_them(index, monkeypatch):
    newer = sys.version_info.minor + 1
    monkeypatch.setattr(pythons, "OLDEST_MINOR", newer)
    monkeypatch.setattr(pythons, "NEWEST_MINOR", newer)
    add_wheel(index, "torch")
    add_wheel(index, "fbgemm_gpu_cpu", f"cp3{newer}")
    lack = f"fbgemm-gpu-cpu==9.0 has no wheel for Python {PYTHON_VERSION}"
    with pytest.raises(UserError, match=f"{lack}.* with Python 3.{newer}, or"):
        ensure_installed(tiny_stack())
    assert not stack_folder(tiny_stack()).exists()


def test_a_cuda_stack_asks_for_more_space(cache, monkeypatch):
    monkeypatch.delenv("TORCHREC_ASV_MIN_FREE_GB", raising=False)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    usage = install.shutil.disk_usage("/")._replace(free=8.1e9)
    monkeypatch.setattr(install.shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(UserError, match=r"cuda stack can take 12 GB.* 8\.1 GB free"):
        ensure_installed(find_stack("1.8", "cuda", {}))
    monkeypatch.setenv("TORCHREC_ASV_MIN_FREE_GB", "2 GB")
    with pytest.raises(UserError, match="must be a number, not '2 GB'"):
        ensure_installed(find_stack("1.8", "cuda", {}))


def test_clearing_spares_what_is_in_use_or_not_the_caches(cache, tmp_path):
    ours = ["bytecode/a", "histories/x.git/HEAD", "scratch/left/log", "stacks/used/ready"]
    ours += ["stacks/old/ready", "stacks/gone.lock"]
    theirs = [cache / "notes/mine", tmp_path / "linked/ready"]
    for path in [*(cache / name for name in ours), *theirs]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 1000)
    (cache / "stacks/link").symlink_to(tmp_path / "linked")

    def left():
        return [name for name in ours if (cache / name).exists()]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", RUNNING_JOB], **pipes) as job:
        job.stdout.readline()
        listing = cli("cache", "list", cwd=tmp_path).stdout
        assert "histories (in use)" in listing
        assert f"6 kB in {cache}" in listing
        done = cli("cache", "clear", cwd=tmp_path)
        job.kill()
    assert "Freed 1 kB of bytecode." in done.stdout
    assert "histories is kept" in done.stderr
    assert "Stack used is kept" in done.stderr
    assert left() == ["histories/x.git/HEAD", "stacks/used/ready", "stacks/gone.lock"]

    with pytest.raises(UserError, match="Did you mean 'histories'"):
        list(clear_parts(["history"]))
    assert list(clear_parts(["histories"])) == [("histories", 1000)]
    assert list(clear_parts(["stacks"])) == [("stacks", 2000)]
    assert not list((cache / "stacks").iterdir())
    assert all(path.exists() for path in theirs)
