"""One run of `diff`: from two targets to their verdicts."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from torchrec_asv.accept.toml_file import warn_of_cases
from torchrec_asv.compare.comparison import Comparison, Failure
from torchrec_asv.compare.pair import Pair
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.console import plural, say, warn
from torchrec_asv.core.edit_records import EditReach, Miss
from torchrec_asv.core.interrupts import OutOfTime, time_limit
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Status
from torchrec_asv.diff.configurations import differences, differing_variables
from torchrec_asv.diff.excuses import excuse_accepted
from torchrec_asv.diff.head_checks import check_head, doubt_unchecked_gains
from torchrec_asv.diff.larger_sizes import look_at_larger_sizes
from torchrec_asv.diff.other_judges import OtherJudges
from torchrec_asv.diff.outcome_rule import Stop
from torchrec_asv.diff.shares import split_shares
from torchrec_asv.diff.sides import Tally, announce_sides, cases_to_pair, compare_all, describe
from torchrec_asv.diff.summary import Diff
from torchrec_asv.explain.impact import note_paired_jobs
from torchrec_asv.pool.targets import Target
from torchrec_asv.reach.plan import Plan
from torchrec_asv.reach.planning import plan_reach
from torchrec_asv.reach.surroundings import surroundings_of
from torchrec_asv.reach.target_files import Tree
from torchrec_asv.reach.telling import closest, every_reached, telling
from torchrec_asv.reach.traces import Traces
from torchrec_asv.sources.commit_tree import is_within
from torchrec_asv.workspace.bench import Bench, install_stacks, open_bench
from torchrec_asv.workspace.own_repository import nothing_to_measure
from torchrec_asv.workspace.workspace import Workspace

DEFAULT_MINUTES = 10


@dataclass(frozen=True)
class Choice:
    """Which cases to measure, and for how long. With no pattern and no tier, the edits choose.

    They choose the few that tell the most, or `all_reached`. With `lists_slowdowns`, a regression
    in those few brings in all the others.
    """

    patterns: Sequence[str] = ()
    all_reached: bool = False
    minutes: float | None = None
    requires_coverage: bool = False
    lists_slowdowns: bool = False
    # The ids of tests that are to judge the edits, in place of the cases that no pattern selects.
    tests: Sequence[str] = ()
    # As it was typed, for the report.
    command: str = ""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what had been `found` by then."""

    def __init__(self, found: Diff) -> None:
        self.found = found


def run_diff(workspace: Workspace, sides: tuple[Target, Target], choice: Choice) -> Diff:
    announce_sides(sides)
    started, run = time.monotonic(), _Run(workspace, sides, choice)
    if run.has_nothing_to_measure:
        return run.conclude()
    if run.lacks_cases:
        raise nothing_to_measure()
    spent = time.monotonic() - started
    install_stacks(workspace, sides)
    minutes = DEFAULT_MINUTES if choice.minutes is None and run.follows_edits else choice.minutes
    try:
        with time_limit(max(60 * minutes - spent, 1e-3) if minutes else 0):
            run.measure()
    except OutOfTime:
        return run.conclude(Stop.TIME_LIMIT)
    except KeyboardInterrupt:
        raise Interrupted(run.conclude(Stop.INTERRUPT)) from None
    return run.conclude()


class _Run:
    """The state of one `diff`, which can conclude from any point of measuring."""

    def __init__(self, workspace: Workspace, sides: tuple[Target, Target], choice: Choice) -> None:
        self._workspace, self._sides, self._choice = workspace, sides, choice
        settings = workspace.settings
        self._accepted = workspace.accepted
        self._rule = Rule(workspace.threshold, gated=settings.gate_counts)
        self.follows_edits = choice.all_reached or not (
            choice.patterns or settings.tier or choice.tests
        )
        is_own = any(side.source.own for side in sides)
        self._searches_tests = self.follows_edits and (
            not is_own if settings.tests is None else settings.tests
        )
        self._tier = "full" if self.follows_edits else settings.tier or "core"
        self._found = Diff(
            describe(sides[0]),
            describe(sides[1]),
            settings.threshold,
            shows_all=bool(choice.patterns),
            gates_counts=bool(self._rule.gated),
            requires_coverage=choice.requires_coverage,
            conditions_differ=sides[0].conditions != sides[1].conditions,
            differences=list(differences(*sides)),
            command=choice.command,
        )
        self._trees = (
            Tree(sides[0].source, workspace.project),
            Tree(sides[1].source, workspace.project),
        )
        with progress("Reading the edits"):
            self._edits = self._trees[0].edits_to(self._trees[1])
        self._bench: Bench | None = None
        self._offered: list[Case] = []
        self._plan: Plan | None = None
        self._others: OtherJudges | None = None
        # How each case ended that ran once on the head.
        self._checks: dict[str, Status] = {}
        self._untold: list[Case] = []
        self._due: dict[str, Case] = {}
        self._tally = Tally()

    @property
    def has_nothing_to_measure(self) -> bool:
        return self.follows_edits and not (self._edits or self._cannot_tell)

    @property
    def lacks_cases(self) -> bool:
        """Whether a user's own repository has no case, as far as that shows with no stack."""
        workspace, releases = self._workspace, {side.held_release for side in self._sides}
        is_held = len(releases) == 1 and "" not in releases
        is_asked = self._choice.patterns or workspace.settings.tier
        return is_held and not (is_asked or workspace.has_own_cases or self._runs_tests)

    @property
    def _runs_tests(self) -> bool:
        return bool(self._searches_tests or self._choice.tests)

    def measure(self) -> None:
        self._found.is_unfinished = True
        with open_bench(self._workspace, self._sides) as bench:
            self._bench, self._found.machine = bench, bench.engine.machine.cpu
            bench.runs_the_suite &= self._may_change_torchrec
            warn_of_cases(self._accepted, bench.benchmarks)
            self._offered = self._offer(bench)
            self._plan = plan = self._make_plan(bench)
            if self.follows_edits and self._cannot_tell:
                self._untold = self._find_untold(bench)
            self._found.variables = surroundings_of(bench).set_and_read(plan.traces, self._sides)
            pair = bench.pair(*self._sides)
            pair.closest = {case.name for case in closest(plan, self._offered)}
            if self.follows_edits:
                # Timing a case begins with the same check.
                timed = set() if self._choice.minutes == 0 else {c.name for c in self._needed(plan)}
                reached = every_reached(plan, self._offered)
                untimed = [case for case in reached if case.name not in timed]
                self._checks = check_head(pair, plan, untimed)
            self._time(pair, plan)
            if self.follows_edits:
                self._time_larger_sizes(pair, plan)
            self._ask_others(bench, plan)
            doubt_unchecked_gains(self._comparisons(), plan)
            self._explain(bench, pair)

    def _offer(self, bench: Bench) -> list[Case]:
        """Lists the cases to choose from. Tests can do without any."""
        is_selected = self._choice.patterns or self._workspace.settings.tier
        has_other_releases = self._sides[0].held_release != self._sides[1].held_release
        has_cases = bench.unasked or has_other_releases
        if not is_selected and (self._choice.tests or (self._searches_tests and not has_cases)):
            return []
        return cases_to_pair(bench, self._sides, self._choice.patterns, self._tier)

    @property
    def _cannot_tell(self) -> bool:
        """Whether traces cannot choose the cases, as none sees inside another stack's operators."""
        is_configured = self._sides[0].configuration != self._sides[1].configuration
        return is_configured or (self._found.conditions_differ and not self._choice.all_reached)

    @property
    def _may_change_torchrec(self) -> bool:
        copies = [side.source.own.copy for side in self._sides if side.source.own]
        is_edited = any(is_within(edit.file, copy) for edit in self._edits for copy in copies)
        return not copies or is_edited or self._sides[0].stack != self._sides[1].stack

    @property
    def _traceable(self) -> list[Case]:
        """The cases that can run code of the sides' files. The suite runs TorchRec's alone."""
        has_torchrec = not all(side.held_release for side in self._sides)
        cases = (case for case in self._offered if case.benchmark.tier != "stack")
        return [case for case in cases if has_torchrec or case.benchmark.is_own]

    def _find_untold(self, bench: Bench) -> list[Case]:
        """Lists the cases to time for what differs beside the files."""
        own = [case for case in self._offered if case.benchmark.is_own]
        if self._sides[0].stack == self._sides[1].stack:
            has_other_links = self._sides[0].links != self._sides[1].links
            return [case for case in own if case.benchmark.script or has_other_links]
        readers = []
        others = [c for c in self._traceable if c.benchmark.tier == "full" and c not in own]
        if names := differing_variables(*self._sides):
            traces = Traces(bench, self._sides[0], self._trees[0]).of(others)
            readers = [c for c in others if not traces[c.name].variables.keys().isdisjoint(names)]
        # What all of them read is read on import, and then the core tier speaks for the rest.
        readers = readers if len(readers) < len(others) else []
        return [*own, *readers, *(c for c in self._offered if c.benchmark.tier != "full")]

    def _make_plan(self, bench: Bench) -> Plan:
        if not self._edits:
            return Plan([])
        base = Traces(bench, self._sides[0], self._trees[0])
        head = Traces(bench, self._sides[1], self._trees[1], checks=True)
        traced = self._traceable
        with progress("Finding the cases that reach the edits"):
            plan = plan_reach(base, head, traced, self._edits)
        reaching = f"{len(plan.contacts)} of {plural(len(self._offered), 'case')}"
        say(f"Definitions edited: {len(plan.edits)}. They change the work of {reaching}.")
        return plan

    def _time(self, pair: Pair, plan: Plan) -> None:
        """Times the cases that are needed. Where one gives no answer, the next best follows."""
        while True:
            if not any(item.is_regression for item in self._tally.verdicts.values()):
                due = self._unmeasured(self._needed(plan))
                wants_all = self._choice.all_reached
            else:
                # An entry may excuse the regressions so far, and none of the others.
                due = []
                wants_all = self._choice.lists_slowdowns or bool(self._accepted)
            if wants_all:
                due = self._unmeasured([*due, *every_reached(plan, self._offered)])
            self._found.is_unfinished = bool(due)
            self._due |= {case.name: case for case in due}
            if self._choice.minutes == 0:
                due = self._unmeasured(self._failing(plan))
            if not due:
                return
            compare_all(pair, due, self._rule, Policy.GATE, self._tally, checks_outputs=True)

    def _time_larger_sizes(self, pair: Pair, plan: Plan) -> None:
        """Times a larger size where a look at it gives a reason. A regression needs none."""
        timed = list(self._tally.verdicts.values())
        if any(item.is_regression for item in timed) or self._found.is_unfinished:
            return
        looks = look_at_larger_sizes(pair, plan, timed)
        self._found.looks = [look for _, look in looks]
        self._time_more(pair, [case for case, look in looks if look.gives_a_reason])

    def _ask_others(self, bench: Bench, plan: Plan) -> None:
        """Judges the lines that the cases did not run, by switches and by tests."""
        others = self._others = OtherJudges(bench, self._sides, self._trees[1], plan, self._found)
        if self._found.is_unfinished or self._choice.minutes == 0:
            return
        if self.follows_edits:
            others.turn_switches_on(self._offered, self._time_more)
        if self._runs_tests:
            others.try_tests(self._reach(plan), self._edits, self._choice.tests, self._time_more)

    def _time_more(self, pair: Pair, cases: Sequence[Case]) -> list[Comparison]:
        due = self._unmeasured(cases)
        self._due |= {case.name: case for case in due}
        self._found.is_unfinished = bool(due)
        found = compare_all(pair, due, self._rule, Policy.GATE, self._tally, checks_outputs=True)
        self._found.is_unfinished = False
        return found

    def _reach(self, plan: Plan) -> list[EditReach]:
        comparisons, others = self._comparisons(), self._others
        cases = [*self._offered, *(others.cases if others else ())]
        reach = plan.reach(cases, comparisons, self._absent())
        return list(map(others.refine, reach)) if others else reach

    def _needed(self, plan: Plan) -> list[Case]:
        """Lists the cases without which the change has no outcome."""
        offered, failing = self._offered, self._failing(plan)
        if not self.follows_edits:
            return [*every_reached(plan, offered), *offered]
        if self._rule.gated:  # A count is exact, and any case may be the one in which it rises.
            return [*failing, *every_reached(plan, offered), *self._untold]
        verdicts = self._tally.verdicts.values()
        mute = {item.case.name for item in verdicts if item.is_vague or not item.values}
        chosen = telling(plan, [case for case in offered if case.name not in mute])
        return [*failing, *chosen, *self._untold]

    def _failing(self, plan: Plan) -> list[Case]:
        """Lists those that did not pass on the head, unless they skip as they do on the base."""
        ended = ((case, self._checks.get(case.name, "ok")) for case in self._offered)
        stopped = [(case, status) for case, status in ended if status != "ok"]
        return [c for c, s in stopped if s == "failed" or s != plan.on_base[c.name].status]

    def _unmeasured(self, cases: Sequence[Case]) -> list[Case]:
        return list({c.name: c for c in cases if c.name not in self._tally.verdicts}.values())

    def _explain(self, bench: Bench, pair: Pair) -> None:
        comparisons, threshold = self._comparisons(), self._rule.threshold
        changed = [item for item in comparisons if item.has_changed]
        odd = (c for c in comparisons if self._rule.for_case(c.case).is_uneven(c) or c.has_new_leak)
        changed.sort(key=lambda item: not item.is_regression)
        own_pairs = self._others.pairs if self._others else {}
        by_sides = defaultdict(list)
        for item in [*changed, *(item for item in odd if not item.has_changed)]:
            own = own_pairs.get(item.case.name, pair)
            by_sides[own.base, own.head].append(item)
        for sides, items in by_sides.items():
            bench.explainer(*sides, threshold).explain(items)
        self._found.shares = split_shares(pair, changed, threshold)

    def _comparisons(self) -> list[Comparison]:
        known = self._tally.estimates | self._tally.verdicts
        found = [known[name] for name in self._due if name in known]
        for item in found:
            item.only_informs = bool(self._others and item.case.name in self._others.informing)
        # A test that breaks while it is timed is flaky, and is passed over.
        return [item for item in found if not (item.case.benchmark.timed and item.reason)]

    def conclude(self, stopped_by: Stop | None = None) -> Diff:
        found, plan = self._found, self._plan
        found.stopped_by = stopped_by or (Stop.TIME_LIMIT if found.is_unfinished else None)
        if not (plan and self._bench):
            return found
        found.comparisons = comparisons = self._comparisons()
        note_paired_jobs(comparisons)
        found.runs = {name: plan.runs(case) for name, case in self._due.items()}
        found.runs |= {k.name: found.runs[k.origin] for k in found.looks if k.gives_a_reason}
        self._sort_the_rest(plan, {item.case.name for item in comparisons})
        for item in comparisons:
            if item.values and (reason := plan.broken.get(item.case.name)):
                failure = Failure(1, debug=self._sides[1].debug_command(item.case))
                item.note_break(
                    f"it broke while it was traced, only on the head: {reason}", failure
                )
                item.breaks_at_times |= item.case.name in plan.flaky
        excuse_accepted(self._workspace, self._sides, comparisons, self._bench.benchmarks)
        found.reach = self._reach(plan)
        if both := sum(c.verdict == "failed" and "ok" not in c.statuses for c in comparisons):
            warn(f"{both} of the cases ran on neither side.")
        return found

    def _sort_the_rest(self, plan: Plan, tried: set[str]) -> None:
        found, rest = self._found, [case.name for case in self._offered if case.name not in tried]
        spoken_for = (name for name in rest if name not in self._due)
        found.checked = [name for name in spoken_for if self._checks.get(name) == "ok"]
        unchecked = plan.contacts.keys() - self._checks.keys()
        found.left_out = [name for name in rest if name in self._due or name in unchecked]
        if self.follows_edits and not found.conditions_differ:
            others = (name for name in rest if name in plan.on_base and name not in plan.contacts)
            found.unchanged = [name for name in others if plan.on_base[name].status == "ok"]

    def _absent(self) -> Miss:
        """Says why an edit was not measured that no case reaches."""
        if self._offered and all(case.benchmark.script for case in self._offered):
            verdicts = self._tally.verdicts.values()
            has_run = not verdicts or any(item.values for item in verdicts)
            return Miss.NOT_IN_SCRIPT if has_run else Miss.NO_VALUE
        is_whole_suite = self._tier == "full" and not self._choice.patterns
        if not is_whole_suite:
            return Miss.NOT_SELECTED
        offers_tests = self._sides[1].source.own and not self._runs_tests
        return Miss.NO_CASE_OF_YOURS if offers_tests else Miss.NO_CASE
