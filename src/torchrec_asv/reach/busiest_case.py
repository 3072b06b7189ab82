"""The case that spends the largest part of its call in a function."""

import re
from collections.abc import Sequence

from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import Case
from torchrec_asv.reach.target_files import Tree
from torchrec_asv.reach.trace_records import Questions, Trace
from torchrec_asv.reach.traces import Traces
from torchrec_asv.worker.instruments.places import Place

# So many of the cases with the fewest other steps are traced again, to time the function.
CANDIDATES = 6


def is_named(place: Place, name: str) -> bool:
    """Says whether a name is the function's own, with as much before it as one likes."""
    module = place[0].removesuffix(".py").replace("/", ".")
    return f".{module}.{place[1]}".endswith(f".{name}")


def defines(tree: Tree, name: str) -> bool:
    """Says whether a file has a function of that last name, and any class that stands before it."""
    *owners, function = name.encode().split(b".")
    wanted = [
        rb"def %b\(" % function,
        *(rb"class %b\b" % o for o in owners[-1:] if o[:1].isupper()),
    ]
    sources = (tree.read(path) or b"" for path in tree.paths if path.endswith(".py"))
    return any(all(re.search(pattern, source) for pattern in wanted) for source in sources)


def busiest_case(traces: Traces, cases: Sequence[Case], name: str) -> Case:
    """Picks the case. One that is compiled or has ranks is taken only if there is no other."""
    known = traces.of(cases)
    places = frozenset(at for trace in known.values() for at in trace.timed if is_named(at, name))

    def is_plain(case: Case) -> bool:
        return not (known[case.name].is_compiled or case.benchmark.all_cores)

    running = [case for case in cases if known[case.name].timed & places]
    if not running:
        raise UserError(
            f"No case runs {name} in its timed call. Add a benchmark that does, or profile a "
            "script with --script."
        )
    running = list(filter(is_plain, running)) or running
    running.sort(key=lambda case: -_part_of_the_steps(known[case.name], places))
    watched = traces.of(running[:CANDIDATES], Questions(places))
    shares = {
        key: max((w.share for w in t.watched if w.place in places), default=0)
        for key, t in watched.items()
    }
    best = max(running[:CANDIDATES], key=lambda case: shares[case.name])
    say(f"Of the {len(running):,} that run {name}, this case spends the most of its call there.")
    return best


def _part_of_the_steps(trace: Trace, places: frozenset[Place]) -> float:
    steps = {work.place: work.calls + work.operators for work in trace.work}
    return sum(steps.get(place, 0) for place in places) / (sum(steps.values()) or 1)
