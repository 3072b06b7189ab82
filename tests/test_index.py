"""pip's choices when PyTorch's CPU index is added to PyPI. Both are small local stand-ins."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import replace
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.stacks.table import DEFAULT_STACK, find_stack


def add_wheel(index, name, version):
    stem = f"{name.replace('-', '_')}-{version}"
    path = index / name / f"{stem}-py3-none-any.whl"
    path.parent.mkdir(parents=True)
    with ZipFile(path, "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    (path.parent / "index.html").write_text(f'<a href="{path.as_uri()}">{path.name}</a>')
    return path.read_bytes()


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Puts a version on one index and its `+cpu` build on the other, and returns the first."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "pypi").as_uri())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (tmp_path / "cpu").as_uri())
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path / "cache"))

    def add_both(name, version):
        add_wheel(tmp_path / "cpu", name, f"{version}+cpu")
        return add_wheel(tmp_path / "pypi", name, version)

    return add_both


def test_a_release_is_pypis_wheel_and_not_the_cpu_build(offer):
    wheel = offer("torchrec", "1.9.2")
    release = replace(RELEASES["1.9.2"], sha256=hashlib.sha256(wheel).hexdigest())
    assert release.wheel() == wheel


@pytest.mark.parametrize(
    ("device", "fbgemm", "build"), [("cpu", "fbgemm-gpu-cpu", "+cpu"), ("cuda", "fbgemm-gpu", "")]
)
def test_a_stack_takes_the_builds_for_its_device(offer, device, fbgemm, build):
    stack = find_stack(DEFAULT_STACK, device, {})
    versions = {"torch": stack.torch, fbgemm: stack.fbgemm}
    for name, version in versions.items():
        offer(name, version)
    pins = [pin for pin in stack.requirements if Requirement(pin).name in versions]
    pip = [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed", "--quiet"]
    report = json.loads(subprocess.check_output([*pip, "--report", "-", *pins]))
    chosen = {item["metadata"]["name"]: item["metadata"]["version"] for item in report["install"]}
    assert chosen == {name: version + build for name, version in versions.items()}
