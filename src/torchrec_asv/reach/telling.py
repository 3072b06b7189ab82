"""Of the cases whose work a change alters, the few that tell the most about it.

Each thing that changed is a topic: an edit, one of its statements, or a function that now does
other work. A case has a weight in a topic, which is the part of its call that the topic concerns.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from torchrec_asv.core.edit_records import Edit
from torchrec_asv.core.records import Case
from torchrec_asv.reach.contacts import Depth
from torchrec_asv.reach.plan import Plan
from torchrec_asv.reach.trace_records import Trace
from torchrec_asv.reach.work_changes import LEAST_SHARE, OWN_OPERATORS, PEAK, VALUES, kinship

# A case that is timed anyway speaks for a topic, if it has this part of the largest weight.
NEAR_ENOUGH = 0.5
# A case with ranks or a compiler takes several times as long, so it must weigh more to be picked.
DEAR_HANDICAP = 0.6
# Two cases are of unlike size where one spends this many times as long on each entry to the edit.
UNLIKE_SIZE = 3

# By case name.
_Weights = dict[str, float]


def closest(plan: Plan, cases: Sequence[Case]) -> list[Case]:
    """Picks timed cases that run every edited statement which any runs, the closest first."""
    picker = _Picker(plan, cases)
    picker.cover_statements()
    return picker.picked


def telling(plan: Plan, cases: Sequence[Case]) -> list[Case]:
    """Picks all that are to be measured. Those that may no longer run come first."""
    picker = _Picker(plan, cases)
    picker.add(plan.broken)
    picker.cover_statements()
    picker.add(plan.untold)
    picker.cover_other_work()
    picker.add_second_opinions()
    picker.cover_memory()
    return picker.picked


def every_reached(plan: Plan, cases: Sequence[Case]) -> list[Case]:
    """Orders all reached cases. First come those that tell the most."""

    def closeness(case: Case) -> tuple[bool, tuple[Depth, float]]:
        met = (contact[:2] for contact in plan.contacts[case.name].values())
        return case.name not in plan.new, max(met, default=(Depth.IMPORT, 0))

    reached = sorted((c for c in cases if c.name in plan.contacts), key=closeness, reverse=True)
    return list({case.name: case for case in [*telling(plan, cases), *reached]}.values())


def handicap(case: Case, trace: Trace) -> float:
    """Gives the factor on a case's weight, which is below 1 if it is dear to time."""
    return DEAR_HANDICAP if case.benchmark.all_cores or trace.is_compiled else 1


class _Picker:
    def __init__(self, plan: Plan, cases: Sequence[Case]) -> None:
        self._plan = plan
        self._cases = {
            c.name: c for c in cases if c.name in plan.contacts and c.name not in plan.new
        }
        self._timed = [name for name, case in self._cases.items() if case.metric == "time"]
        self._picked: dict[str, Case] = {}
        # For each edit, and each way to meet it, the timed cases that do.
        self._meeting: dict[Edit, dict[Depth, _Weights]] = defaultdict(lambda: defaultdict(dict))
        for name in self._timed:
            for edit, contact in plan.contacts[name].items():
                self._meeting[edit][contact.depth][name] = self._weight(name, edit)

    @property
    def picked(self) -> list[Case]:
        return list(self._picked.values())

    def add(self, names: Iterable[str]) -> None:
        self._picked |= {name: self._cases[name] for name in names if name in self._cases}

    def cover_statements(self) -> None:
        topics: dict[Hashable, _Weights] = defaultdict(dict)
        for edit, ways in self._meeting.items():
            for name, weight in (ways.get(Depth.RUN) or ways.get(Depth.ENTERED) or {}).items():
                for part in (None, *sorted(self._plan.contacts[name][edit].ran)):
                    topics[edit, part][name] = weight
        self._cover(topics.values())

    def cover_other_work(self) -> None:
        """Covers costs that land elsewhere, through what an edit returns, builds or leaves."""
        topics: dict[Hashable, _Weights] = defaultdict(dict)
        for name in self._timed:
            for topic, weight in self._plan.differences.get(name, {}).items():
                topics[topic][name] = weight
        # The first is for cases of memory, and the second lies in the share of an edit.
        for topic in (PEAK, OWN_OPERATORS):
            topics.pop(topic, None)
        for edit, ways in self._meeting.items():
            topics |= {(edit, at): ways[at] for at in (Depth.SETUP, Depth.IMPORT) if ways.get(at)}
        self._cover(topics.values())
        if others := {n: w for n, w in topics[VALUES].items() if n not in self._picked}:
            self.add([self._heaviest(others)])

    def add_second_opinions(self) -> None:
        """Adds an unlike case for each edit: a cost may show only at some sizes, or if scripted."""
        for edit, ways in self._meeting.items():
            weights = ways[max(depth for depth in ways if ways[depth])]
            first = self._heaviest({n: w for n, w in weights.items() if n in self._picked})
            # A share is measured on the head too, so a small one is known to have stayed small.
            others = {
                name: weight
                for name, weight in weights.items()
                if name != first and not 0 < self._plan.contacts[name][edit].share < LEAST_SHARE
            }
            unlike = {n: w for n, w in others.items() if self._are_unlike(first, n, edit)}
            if (choices := unlike or others) and self._picked.keys().isdisjoint(choices):
                self.add([self._heaviest(choices)])

    def cover_memory(self) -> None:
        """Adds each peak that moved, and the largest case: operators may hold memory unseen."""
        largest: _Weights = {}
        for name in (name for name in self._cases if name not in self._timed):
            if PEAK in (found := self._plan.differences.get(name, {})):
                self.add([name])
            if found.keys() - {VALUES}:
                largest[name] = self._trace(name).peak_bytes
        self._cover([largest] if largest else [])

    def _cover(self, topics: Iterable[_Weights]) -> None:
        for weights in sorted(topics, key=lambda weights: -max(weights.values())):
            enough = NEAR_ENOUGH * max(weights.values())
            if not any(weights[name] >= enough for name in self._picked if name in weights):
                self.add([self._heaviest(weights)])

    def _heaviest(self, weights: _Weights) -> str:
        def worth(name: str) -> tuple[float, float]:
            factor = handicap(self._cases[name], self._trace(name))
            return weights[name] * factor, factor

        return max(weights, key=worth)

    def _weight(self, name: str, edit: Edit) -> float:
        return self._plan.contacts[name][edit].share or kinship(self._trace(name), edit.place)

    def _are_unlike(self, one: str, other: str, edit: Edit) -> bool:
        def size(name: str) -> float:
            trace = self._trace(name)
            entries = work.calls if (work := trace.work_at.get(edit.place)) else 0
            return trace.seconds * (self._plan.contacts[name][edit].share or 1) / (entries or 1)

        small, large = sorted(map(size, (one, other)))
        is_compiled = {self._trace(name).is_compiled for name in (one, other)}
        return large > UNLIKE_SIZE * small or len(is_compiled) > 1

    def _trace(self, name: str) -> Trace:
        return self._plan.on_head.get(name) or Trace()
