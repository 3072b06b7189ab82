import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import typer
from helpers import CONSTRUCTOR, FAST

from torchrec_asv.commands import build_app

PROJECT = Path(__file__).parents[1]


@pytest.mark.stack
def test_the_wheel_runs_in_an_empty_folder(tmp_path):
    venv, empty = tmp_path / "venv", tmp_path / "empty"
    empty.mkdir()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", "-q"]
    subprocess.run([*pip, "--no-deps", PROJECT], check=True, capture_output=True)
    # The dependencies are borrowed. The wheel's own copy of the package comes first.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    done = subprocess.run(
        [venv / "bin" / "torchrec-asv", "run", "v0.7.0..v1.0.0", "-b", CONSTRUCTOR],
        cwd=empty,
        env=os.environ | FAST | {"PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "<v1.0.0> TorchRec 1.0.0\n  faster" in done.stdout
    assert done.stdout.endswith(f"Open {(empty / 'html' / 'index.html').as_uri()} in a browser.\n")
    assert (empty / "html" / "index.html").exists()


def test_the_help_of_each_command_has_an_example():
    commands = dict(typer.main.get_command(build_app()).commands)
    commands |= commands["stack"].commands
    assert [name for name, command in commands.items() if "Example" not in command.help] == []
