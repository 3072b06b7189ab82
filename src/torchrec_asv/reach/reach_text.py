"""How far the cases of a `diff` reached its edits, as text and as JSON."""

from collections.abc import Sequence
from typing import Any

from torchrec_asv.core.edit_records import Edit, EditReach, Miss

# Why an edit was not measured, and what to do about it.
_MISSES = {
    Miss.TOO_NOISY: (
        "its cases leave room for twice the threshold",
        "Run it again, with more --minutes or on a quieter machine.",
    ),
    Miss.OUT_OF_TIME: ("its cases did not fit in the time", "Raise --minutes."),
    Miss.NEEDS_STACK: ("its cases need another stack", "Name one with the setting `stack`."),
    Miss.TEST_FAILS: ("a test that runs it fails on the head alone", "Mend that first."),
    Miss.NO_VALUE: ("its cases gave no value on one side", "See their reasons."),
    Miss.NOT_TIMED: ("only in cases that are not timed", "Add a `time_` benchmark that runs it."),
    Miss.OTHER_LINES: (
        "entered, but the edited lines did not run",
        "Add a benchmark whose inputs take that branch.",
    ),
    Miss.NOT_READ: (
        "named by code that runs, but no timed call uses it",
        "Add a benchmark that does.",
    ),
    Miss.SETUP_ONLY: ("only in `setup`", "Add a benchmark that runs it in the timed call."),
    Miss.IMPORT_ONLY: (
        "only on import, and no timed call reads what it leaves behind",
        "Add a benchmark that does.",
    ),
    Miss.NOT_SELECTED: ("no selected case runs it", "Leave out -b and the tier."),
    Miss.NOT_IN_SCRIPT: ("the script does not run it", "Extend it, or try other cases or --tests."),
    Miss.NO_CASE: ("no case runs it", "Add a benchmark that does."),
    Miss.NO_CASE_OF_YOURS: (
        "no script or case runs it",
        "Add one that does, or let your tests judge it with --tests.",
    ),
    Miss.NEEDS_GPU: ("only a GPU can run it", "Measure it on one, with --device cuda."),
    Miss.UNREADABLE: (
        "no case opens it as Python or as data, and native code is not built",
        "Add a benchmark that reads it.",
    ),
}
NAMES_IN_A_ROW = 2


def name_of(edit: Edit) -> str:
    return {"module": "the module's body", "imports": "the module's imports"}.get(
        edit.kind, edit.name
    )


def place_of(edit: Edit) -> str:
    return f"{edit.file}:{edit.line}"


def advice(miss: Miss) -> str:
    return ". ".join(_MISSES[miss])


def lines_left_out(item: EditReach) -> str:
    """Names the lines of an edit that did not run, or nothing if it was measured whole."""
    removed, added = item.lines_not_run
    parts = ((added, ""), (removed, " of the base"))
    named = (
        f"{'lines' if lines[1:] else 'line'} {', '.join(map(str, lines))}{side}"
        for lines, side in parts
        if lines
    )
    return " and ".join(named)


def noun_for(reach: Sequence[EditReach]) -> str:
    is_plain = all(item.edit.kind == "function" for item in reach)
    return "edited functions" if is_plain else "edited functions and other definitions"


def in_brief(edits: Sequence[Edit]) -> str:
    more = len(edits) - NAMES_IN_A_ROW
    names = ", ".join(map(name_of, edits[:NAMES_IN_A_ROW]))
    return f"{names} and {more} more" if more > 0 else names


def reach_as_json(reach: Sequence[EditReach]) -> dict[str, list[dict[str, Any]]]:
    def named(item: EditReach) -> dict[str, Any]:
        return {field: getattr(item.edit, field) for field in ("name", "file", "line", "kind")}

    def measured(item: EditReach) -> dict[str, Any]:
        removed, added = item.lines_not_run
        return {"cases": item.cases, "lines_not_run": added, "removed_lines_not_run": removed}

    return {
        "edited": list(map(named, reach)),
        "covered": [named(item) | measured(item) for item in reach if not item.miss],
        "not_run": [named(item) | {"reason": _MISSES[item.miss][0]} for item in reach if item.miss],
    }
