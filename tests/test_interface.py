"""A program that follows the released user docs keeps working.

A name that they show may go only with an upgrade step in the changelog. That is a row such as
"| Removed: `--top` of `explain` | What to do |". Every other name changes freely.
"""

import json
import re
import symtable
from pathlib import Path

import pytest
import typer
from helpers import cli, make_workspace

from torchrec_asv.commands import build_app
from torchrec_asv.workspace.settings import SETTING_TYPES

PROJECT = Path(__file__).parents[1]
RELEASED = PROJECT / "tests" / "samples" / "interface.txt"
MANUAL = PROJECT / "docs" / "benchmarks.md"
CHANGELOG = (PROJECT / "CHANGELOG.md").read_text()


def options_of(command, path):
    options = (name for p in command.params for name in (*p.opts, *p.secondary_opts))
    yield " ".join([path, *(name for name in options if name.startswith("-"))])
    for name, inner in getattr(command, "commands", {}).items():
        yield from options_of(inner, f"{path}.{name}")


def interface():
    """A line for each command, one for the settings, and one for each file of helpers."""
    yield from options_of(typer.main.get_command(build_app()), "torchrec-asv")
    yield " ".join(["settings", *SETTING_TYPES])
    for path in PROJECT.glob("benchmarks/_*.py"):
        names = symtable.symtable(path.read_text(), path.name, "exec").get_symbols()
        bound = (name.get_name() for name in names if name.is_assigned() or name.is_imported())
        yield " ".join([f"benchmarks.{path.stem}", *bound])


def gone_without_a_step(released, present, changelog):
    """The names that are missing. One row may remove an owner with all of its names."""

    def pairs(lines):
        rows = (line.split() for line in lines if not line.startswith("#"))
        return {(words[0], word) for words in rows for word in words}

    removals = re.findall(r"^\| Removed: (.+?) \| \S.* \|$", changelog, re.MULTILINE)
    named = [set(re.findall(r"`(.+?)`", removal)) for removal in removals]

    def has_step(owner, name):
        written = owner.split(".", 1)[-1].replace(".", " ")
        return any(words == {written} or words >= {written, name} for words in named)

    return {pair for pair in pairs(released) - pairs(present) if not has_step(*pair)}


def test_no_name_that_the_released_docs_show_is_gone_without_an_upgrade_step():
    assert gone_without_a_step(RELEASED.read_text().splitlines(), interface(), CHANGELOG) == set()


@pytest.mark.parametrize(
    ("row", "is_enough"),
    [
        ("| Removed: `--overlap` of `stack use` | Leave it out |", True),
        ("| Removed: `stack use` | Edit the setting `stack` |", True),
        ("| Removed: `--overlap` of `stack use` | |", False),
        ("| Removed: `--overlap` of `sweep` | Leave it out |", False),
        ("| Removed: `-b` of `stack use` | Leave it out |", False),
        ("| `--overlap` of `stack use` is now 5 | Pass 3 |", False),
    ],
)
def test_an_upgrade_step_names_what_went_and_what_to_do(row, is_enough):
    gone = gone_without_a_step(
        ["torchrec-asv.stack.use --overlap"], ["torchrec-asv.stack.use"], row
    )
    assert gone == (set() if is_enough else {("torchrec-asv.stack.use", "--overlap")})


def test_the_version_is_the_newest_of_the_changelog():
    newest = re.search(r"^## (.+)", CHANGELOG, re.MULTILINE)[1]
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


def test_every_link_of_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    dead = []
    for page in [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append(f"{page.name}: {file}#{anchor}")
    assert dead == []
