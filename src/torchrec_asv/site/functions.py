"""The functions of the code under test: which cases run each, and which entries blame it."""

from collections import defaultdict
from collections.abc import Mapping

from torchrec_asv.core.console import plural
from torchrec_asv.site.model import Site, blamed_places, title_of
from torchrec_asv.site.public_text import format_change
from torchrec_asv.worker.instruments.places import Place


def function_data(site: Site) -> object:
    """Gives what the search of cases.html shows. The blamed come first, and then the most run."""
    history, workloads = site.history, sorted(site.history.entered)
    runners: dict[Place, list[int]] = {place: [] for place in sorted(history.defined)}
    for number, workload in enumerate(workloads):
        for place in history.entered[workload] & history.defined:
            runners[place].append(number)
    blamed, rows = defaultdict(list), defaultdict(list)
    for number, culprit in enumerate(site.culprits):
        # An operator has no file.
        for place in (place for place in blamed_places(culprit) if place[0]):
            blamed[place].append(number)
    for name, index in site.case_index.items():
        rows[history.cases[name].workload].append(index)
    places = sorted(runners | blamed, key=lambda p: (p not in blamed, -len(runners.get(p, ()))))
    return {
        "functions": [
            (*place, runners.get(place, []), blamed.get(place, []), _watch(runners, place))
            for place in places
        ],
        "workloads": [{"name": name, "rows": rows[name]} for name in workloads],
        "entries": [
            {
                "title": title_of(culprit),
                "page": f"changes/{culprit.id}.html",
                "size": format_change(culprit.effects[0].change),
                "state": culprit.state,
            }
            for culprit in site.culprits
        ],
    }


def _watch(runners: Mapping[Place, list[int]], place: Place) -> str:
    if place not in runners:
        return "not among the functions that were last traced"
    return (
        f"run by {plural(len(runners[place]), 'case')}" if runners[place] else "nothing watches it"
    )
