"""What users' programs and benchmark files are written against. It may only grow."""

import json
import re
from pathlib import Path

import pytest
import typer
from helpers import cli, make_workspace

from torchrec_asv.commands import app
from torchrec_asv.workspace.settings import Settings

RELEASED = Path(__file__).parent / "samples" / "interface.txt"
MANUAL = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def options_of(command, path):
    options = (name for p in command.params for name in (*p.opts, *p.secondary_opts))
    yield " ".join([path, *(name for name in options if name.startswith("-"))])
    for name, inner in getattr(command, "commands", {}).items():
        yield from options_of(inner, f"{path}.{name}")


def interface():
    """A line for each command, with its options, and one for the settings."""
    commands = options_of(typer.main.get_command(app), "torchrec-asv")
    return [*commands, " ".join(["settings", *Settings.model_fields])]


def test_no_released_command_option_or_setting_is_gone():
    def pairs(lines):
        return {(words[0], word) for words in map(str.split, lines) for word in words}

    assert pairs(RELEASED.read_text().splitlines()) - pairs(interface()) == set()


def test_the_version_is_the_newest_of_the_changelog():
    changelog = (MANUAL.parents[1] / "CHANGELOG.md").read_text()
    newest = re.search(r"^## (.+)", changelog, re.MULTILINE)[1]
    assert cli("--version").stdout == f"torchrec-asv {newest}\n"


@pytest.mark.stack
def test_the_benchmarks_in_the_manual_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    files = {f"example{index}.py": text for index, text in enumerate(examples)}
    workspace = make_workspace(tmp_path, benchmarks=files)
    done = cli("measure", "example*", "--batch", 16, "--num-iters", 1, "--json", "-", cwd=workspace)
    assert [(row["case"], row["status"]) for row in json.loads(done.stdout)["rows"]] == [
        ("example0.Offsets.offsets", "ok"),
        ("example1.Ranking.forward", "ok"),
    ]
