"""Whose work one commit changes, kept in the cache so that a history is read only once."""

from collections.abc import Sequence

import msgspec

from torchrec_asv.core.cache_folder import cache_dir, digest, exclusive
from torchrec_asv.core.records import Case
from torchrec_asv.pool.targets import Target
from torchrec_asv.reach.nearest_cases import NearestCases
from torchrec_asv.reach.planning import plan_reach
from torchrec_asv.reach.surroundings import surroundings_of
from torchrec_asv.reach.telling import closest, telling
from torchrec_asv.reach.trace_cache import read_cached, write_cached
from torchrec_asv.reach.trace_records import Trace
from torchrec_asv.reach.traces import trace_key, trace_setting, traces_on
from torchrec_asv.workspace.bench import Bench


class Survey(msgspec.Struct):
    """By case name: those whose work `changed`, those `telling` the most, and the `closest`.

    A case that is `failing` counts as changed. `read` has the variables and files that the cases
    read, and says how they stood.
    """

    changed: list[str] = []
    telling: list[str] = []
    closest: list[str] = []
    read: Trace = Trace()
    failing: list[str] = []


def survey(
    bench: Bench, base: Target, head: Target, cases: Sequence[Case], spare: NearestCases
) -> Survey:
    """Looks at all of the `cases`, and at those of the `spare` ones that are nearest the edits."""
    if base == head:
        return Survey()
    if base.conditions != head.conditions:
        cases = [*cases, *spare.cases]
        names = [case.name for case in cases]
        return Survey(
            names, [c.name for c in cases if c.benchmark.tier != "full" or c.benchmark.is_own]
        )
    keys = [[trace_key(bench, case) for case in group] for group in (cases, spare.cases)]
    surroundings = surroundings_of(bench)
    name = digest(trace_setting(bench, head), base.source.key, head.source.key, keys)
    known = read_cached(path := cache_dir("traces") / f"survey-{name}", Survey)
    if known and known.read.surroundings == surroundings.around(known.read):
        return known
    before, after = traces_on(bench, base), traces_on(bench, head)
    edits = before.tree.edits_to(after.tree)
    cases = [*cases, *spare.of(edits)]
    plan = plan_reach(before, after, cases, edits)
    # Nothing is known of a case that fails on either side, so its value cannot be carried.
    failing = {name for name, trace in plan.on_head.items() if trace.status == "failed"}
    ran = (name for name, trace in plan.on_head.items() if trace.status == "ok")
    mended = [name for name in ran if plan.on_base[name].status in ("failed", "needs_stack")]
    read = Trace(
        variables={name: False for trace in plan.traces for name in trace.variables},
        inputs=tuple(sorted({path for trace in plan.traces for path in trace.inputs})),
    )
    found = Survey(
        sorted({*plan.contacts, *failing}),
        sorted({*(case.name for case in telling(plan, cases)), *mended}),
        [case.name for case in closest(plan, cases)],
        msgspec.structs.replace(read, surroundings=surroundings.around(read)),
        sorted(failing),
    )
    with exclusive(path.parent):
        write_cached(path, found)
    return found
