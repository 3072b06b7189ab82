"""What a history does not watch, and how much of its recent commits was judged."""

from collections import Counter, defaultdict
from typing import Any

from torchrec_asv.core.console import plural
from torchrec_asv.reach.coverage_text import (
    by_subsystem,
    describe_coverage,
    folder_of,
    functions_not_run,
)
from torchrec_asv.results.series import History
from torchrec_asv.site.model import Site
from torchrec_asv.site.subsystems import INSTALLED
from torchrec_asv.worker.instruments.places import Place

RECENT_COMMITS = 100
_STANDINGS = (
    "judged",
    "undecided",
    "not judged, as no case runs what they edit",
    "not fully compared yet",
    "with no edit of a function",
)


def describe_recent(site: Site) -> str:
    """Says in one line how many of the last commits were judged, and why the others were not."""
    history, (judged, undecided, unreached, unmeasured, no_function) = site.history, _STANDINGS
    if not history.measured:
        return ""
    recent = range(history.measured[0] + 1, len(history.commits))[-RECENT_COMMITS:]
    still_open = site.open_steps
    compared = history.settled(span for series in history.series for span in series.spans)
    for valued in ({*s.valued} for s in history.series if s.case.decides):
        compared |= {at for at in valued if at - 1 in valued}

    def standing(at: int) -> str:
        reach = history.reach.get(history.commits[at].id)
        in_doubt = [history.cases[name].workload for name in still_open if at in still_open[name]]
        if not (reach or at in history.swept) or not (at in compared or in_doubt):
            return unmeasured
        if not history.reach:
            return undecided if in_doubt else judged
        if not (reach and reach.is_reached):
            return unreached if reach else no_function
        # A noisy case says nothing against the edits that it does not run.
        is_open = any(reach.edited & history.entered.get(name, reach.edited) for name in in_doubt)
        return undecided if is_open else judged

    counts = Counter(map(standing, recent))
    parts = (f"{counts[name]:,} {name}" for name in _STANDINGS if counts[name] or name == judged)
    return f"Of the last {plural(len(recent), 'commit')}: {'; '.join(parts)}." if recent else ""


def coverage_context(site: Site) -> dict[str, Any]:
    history = site.history
    functions, position = functions_not_run(history.editing), history.position
    entered = frozenset().union(*history.entered.values()) & history.defined
    has_suite = not all(case.benchmark.is_own for case in history.cases.values())
    return {
        "summary": describe_coverage(history.reach.values()) if history.editing else "",
        "functions": {
            place: [history.commits[at] for at in sorted((position[i] for i in ids), reverse=True)]
            for place, ids in functions.items()
        },
        "folders": by_subsystem(functions),
        "for_gpus": {place for item in history.editing for place in item.need_gpu},
        "entered": len(entered),
        "classes": _classes_with_no_case(history.defined, entered),
        "sizes": _sizes(history),
        "unmeasured": [s for s in INSTALLED if s not in site.subsystems and has_suite],
        "without_value": [
            subsystem
            for subsystem, cases in site.subsystems.items()
            if not any(_has_a_value_now(history, case.name) for case in cases if case.decides)
        ],
    }


def _classes_with_no_case(
    defined: frozenset[Place], entered: frozenset[Place]
) -> dict[str, list[Place]]:
    """Lists by folder the classes of which no timed call enters any method."""
    every, run = ({(f, n.partition(".")[0]) for f, n in p if "." in n} for p in (defined, entered))
    by_folder = defaultdict(list)
    for file, name in sorted(every - run):
        by_folder[folder_of(file)].append((file, name))
    return dict(sorted(by_folder.items(), key=lambda item: -len(item[1])))


def _sizes(history: History) -> dict[str, tuple[int, int]]:
    """Gives the least and the greatest value of each parameter that is a whole number."""
    values = defaultdict(list)
    for case in history.cases.values():
        for name, value in zip(case.benchmark.param_names, case.params, strict=False):
            if value.isdecimal():
                values[name].append(int(value))
    return {name: (min(found), max(found)) for name, found in sorted(values.items())}


def _has_a_value_now(history: History, name: str) -> bool:
    points = (item for series in history.by_case[name] for item in series.points.items())
    last = max(points, key=lambda item: (item[0], item[1].value is not None), default=None)
    return bool(last and last[1].value is not None)
