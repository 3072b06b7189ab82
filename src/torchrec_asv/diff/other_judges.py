"""What follows the cases of a `diff`: switches that are turned on, tests, and edits for a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic

from torchrec_asv.code.guards import needs_gpu
from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.pair import Pair
from torchrec_asv.core.edit_records import Edit, EditReach, Miss
from torchrec_asv.core.records import Case
from torchrec_asv.diff.by_switches import behind_switches, turn_on, variables_in_words
from torchrec_asv.diff.by_tests import ByTests, with_tests_of
from torchrec_asv.diff.summary import Diff
from torchrec_asv.pool.targets import Target
from torchrec_asv.reach.nearby_tests import is_test_file
from torchrec_asv.reach.plan import Plan
from torchrec_asv.reach.search_of_tests import SEARCH_SECONDS
from torchrec_asv.reach.target_files import Tree
from torchrec_asv.workspace.bench import Bench

Time = Callable[[Pair, Sequence[Case]], list[Comparison]]


class OtherJudges:
    """Adds its `cases` to the plan, and has them timed. `pairs` has the sides of each, by name."""

    def __init__(
        self, bench: Bench, sides: tuple[Target, Target], head: Tree, plan: Plan, found: Diff
    ) -> None:
        self._bench, self._sides, self._head = bench, sides, head
        self._plan, self._found = plan, found
        self._misses: dict[Edit, Miss] = {}
        self.cases: list[Case] = []
        self.pairs: dict[str, Pair] = {}
        # The names of the cases whose slowdown is no regression.
        self.informing: set[str] = set()

    def turn_switches_on(self, offered: Sequence[Case], time: Time) -> None:
        behind = behind_switches(self._plan, self._head)
        self._found.behind_variables = list(variables_in_words(behind.others))
        given = dict(self._sides[1].stack.variables).keys() | set(self._found.variables)
        for switch in (name for name in behind.switches if name not in given):
            edits = behind.switches[switch]
            on = turn_on(self._bench, self._sides, self._plan, offered, switch, edits)
            self._plan.contacts |= on.contacts
            self.informing |= on.contacts.keys() if on.is_new else set()
            time(self._pair_for(on.cases, on.sides), on.cases)

    def try_tests(
        self, reach: Sequence[EditReach], edits: Sequence[Edit], named: Sequence[str], time: Time
    ) -> None:
        """Judges the edited functions by the `named` tests, or else searches for those missed."""
        missed = (item.edit for item in reach if named or (item.miss and item.miss.lacks_a_case))
        # A new function has no time on the base. It is timed within its edited caller.
        wanted = [edit for edit in missed if edit.kind == "function" and edit.is_on_both_sides]
        edited = [edit.place for edit in edits if is_test_file(edit.file)]
        (base, head), seconds = self._sides, float(SEARCH_SECONDS)
        # The head's tests may need what the base lacks. Then the base's run on both sides.
        for version in (head, base) if wanted else ():
            sides = with_tests_of(version, base), with_tests_of(version, head)
            tests, started = (
                ByTests(self._bench, sides, wanted, self._found.tests, version is base),
                monotonic(),
            )
            if named:
                tests.take(named)
            else:
                tests.search(edited, seconds)
            seconds -= monotonic() - started
            self._judge_by(tests, time)
            if not (tests.failed_on_base and edited and (wanted := tests.unjudged())):
                return

    def _judge_by(self, tests: ByTests, time: Time) -> None:
        self._misses |= tests.misses
        self._plan.contacts |= tests.contacts
        for item in time(self._pair_for(tests.cases, tests.sides), tests.cases):
            if item.reason:
                test = item.case.benchmark.test
                self._found.tests.passed_over[test] = f"it is flaky: {item.reason}"

    def refine(self, item: EditReach) -> EditReach:
        """Gives a missed edit the better reason that is known."""
        if not (item.miss and item.miss.lacks_a_case):
            return item
        if item.edit in self._misses:
            return replace(item, miss=self._misses[item.edit])
        has_gpu = self._sides[1].stack.device == "cuda"
        if not has_gpu and needs_gpu(self._head.read(item.edit.file) or b"", item.edit):
            return replace(item, miss=Miss.NEEDS_GPU)
        return item

    def _pair_for(self, cases: Sequence[Case], sides: tuple[Target, Target]) -> Pair:
        pair = self._bench.pair(*sides)
        self.cases += cases
        self.pairs |= {case.name: pair for case in cases}
        return pair
