"""What no case runs of a range's edits: for a terminal and for a program."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import PurePosixPath

from torchrec_asv.core.console import plural
from torchrec_asv.core.edit_records import CommitReach, Coverage
from torchrec_asv.core.plain_text import print_json, print_line, print_table
from torchrec_asv.worker.instruments.places import Place

SUBSYSTEMS_SHOWN, FUNCTIONS_SHOWN = 15, 25


def describe_coverage(reach: Collection[CommitReach]) -> str:
    """Says how many of the swept commits that edit a library function no case has reached."""
    editing = [item for item in reach if item.edited]
    if not editing:
        return "No commit edited a library function."
    others = plural(len(reach) - len(editing), "more commit")
    return (
        f"Of {plural(len(editing), 'swept commit')} that edited a library function, "
        f"{sum(bool(item.not_run) for item in editing):,} edited code that no case runs, and "
        f"{sum(not item.is_reached for item in editing):,} of those nothing else."
        + _for_gpus(editing)
        + (
            f" No case runs the edits of {others}, to new functions or outside of any."
            if len(reach) > len(editing)
            else ""
        )
    )


def _for_gpus(editing: Sequence[CommitReach]) -> str:
    if not (count := sum(item.is_for_gpus for item in editing)):
        return ""
    reached, able = sum(item.is_reached for item in editing), len(editing) - count
    share = f" Of the other {able:,}, {reached / able:.0%} are reached." if able else ""
    return f" Only a GPU can run the edits of {plural(count, 'commit')}.{share}"


def functions_not_run(editing: Sequence[CommitReach]) -> dict[Place, list[str]]:
    """Maps each function that no case runs to the commits that edit it, most edited first."""
    commits = defaultdict(list)
    for item in editing:
        for place in item.not_run:
            commits[place].append(item.commit)
    return dict(sorted(commits.items(), key=lambda item: (-len(item[1]), item[0])))


def folder_of(path: str) -> str:
    """Names a file's folder. `distributed` is most of the package, so its files stand alone."""
    top, *below = PurePosixPath(path).with_suffix("").parts
    parts = below or [top]
    return "/".join(parts[:2] if parts[0] == "distributed" else parts[:1])


def by_subsystem(functions: Mapping[Place, list[str]]) -> list[tuple[str, int, list[Place]]]:
    """Lists each subsystem with its number of commits and its functions, most commits first."""
    grouped = defaultdict(list)
    for place in functions:
        grouped[folder_of(place[0])].append(place)
    counted = (
        (name, len({commit for place in places for commit in functions[place]}), places)
        for name, places in grouped.items()
    )
    return sorted(counted, key=lambda group: -group[1])


def _print_tables(coverage: Coverage) -> None:
    functions = functions_not_run(coverage.editing)
    subsystems = by_subsystem(functions)
    if functions:
        print_table(
            ["Commits", "Functions not run", "Subsystem"],
            (
                [str(commits), str(len(places)), name]
                for name, commits, places in subsystems[:SUBSYSTEMS_SHOWN]
            ),
        )
        print_line()
        print_table(
            ["Commits", "Function that no case runs", "Where"],
            (
                [str(len(commits)), name, f"{path}:{coverage.lines[path, name]}"]
                for (path, name), commits in list(functions.items())[:FUNCTIONS_SHOWN]
            ),
        )
        if len(functions) > FUNCTIONS_SHOWN or len(subsystems) > SUBSYSTEMS_SHOWN:
            print_line(f"--format json lists all {len(functions):,} functions.")
        print_line()
    edited = len(coverage.editing)
    share = f" ({coverage.reached / edited:.0%})" if edited else ""
    who, tests = "A timed call", ""
    if coverage.tests_tried is not None:
        who = "A timed call or a test"
        tests = f" Tests tried: {coverage.tests_tried:,}. They alone reach {coverage.by_tests:,}."
    print_line(
        f"Of {plural(coverage.commits, 'commit')}, {edited:,} edited a library function. "
        f"{who} enters an edited function in {coverage.reached:,}{share}."
        f"{tests}{_for_gpus(coverage.editing)}",
        "bold",
    )


def _print_json(coverage: Coverage) -> None:
    not_run = [
        {"name": name, "file": path, "line": coverage.lines[path, name], "commits": commits}
        for (path, name), commits in functions_not_run(coverage.editing).items()
    ]
    counts = {"edited": len(coverage.editing), "reached": coverage.reached}
    counts["reached_by_tests_alone"] = coverage.by_tests
    counts["for_gpus"] = sum(item.is_for_gpus for item in coverage.editing)
    print_json({"commits": coverage.commits, **counts, "not_run": not_run})


PRINTERS: dict[str, Callable[[Coverage], None]] = {"table": _print_tables, "json": _print_json}
