"""Whether an explanation leads to a planted line, and goes the way of the change."""

import ast
import json
import re
import time
import timeit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import cycle, islice, pairwise
from statistics import median
from typing import NamedTuple

from accuracy.planting import HARMLESS, unless_scripted
from accuracy.rig import NEAR, TO_DICT, Rig
from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.timed_pairs import time_case
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.explanation_records import Explanation
from torchrec_asv.core.records import Case
from torchrec_asv.explain.explanation_text import why_changed
from torchrec_asv.explain.profiling import profile_job
from torchrec_asv.pool.targets import Target
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.sources.repository import Repository
from torchrec_asv.worker.instruments.reports import Node, Profile
from torchrec_asv.workspace.bench import Bench, open_bench
from torchrec_asv.workspace.opening import find_workspace

# A plant hides among so many harmless edits, in functions that its case runs too.
DECOYS = 4
SHARES = 0.15, 0.4
# A thread can have time to spare, and then more work in it is no slowdown. It gets another draw.
LEAST_RATIO, DRAWS_IN_A_THREAD = 1.1, 3
# Each plant takes at least this long, since a sleep cannot be shorter.
LEAST_SECONDS = 1e-4
SECONDS_PER_RANDOM_NUMBER = 6e-9
MOST_PROFILE_SECONDS, LEAST_PROFILED_RATIO = 15, 1.5
IN_ONE_THREAD = (
    TO_DICT,
    r"dlrm_training.Step.time_step.*'sparse_dist'",
    r"dlrm_serving.Scores.time_scores.*eager",
    r"^ebc\.Dlrm\.time_forward",
)
IN_RANKS = (r"ebc_sharded.*time_train_step.*table_wise', 2",)
IN_A_THREAD = (r"LoadedEvaluation.time_step",)
WEIGHED = r"kjt_to_dict.Memory.peakmem_to_dict", r"dlrm_training.Memory.peakmem_step.*sparse_dist"
SLOWDOWNS = (
    ("python", IN_ONE_THREAD),
    ("operator", IN_ONE_THREAD),
    ("sleep", IN_ONE_THREAD),
    ("any", IN_RANKS),
    ("any", IN_A_THREAD),
)


class Outcome(NamedTuple):
    """One plant's result. `rank` is its place among the blamed lines, from 1, or else 0."""

    ratio: float
    rank: int
    unexplained: float
    seconds: float


class Planter:
    def __init__(self, rig: Rig, bench: Bench, base: Target) -> None:
        self._rig, self._bench, self._base = rig, bench, base
        self._profiles: dict[str, Profile] = {}
        self.draw = rig.draw

    def slow_down(self, kind: str, patterns: Sequence[str]) -> Outcome:
        kind = self.draw.choice(["python", "operator", "sleep"]) if kind == "any" else kind
        outcome = self._slow_a_line(kind, patterns)
        if patterns is not IN_A_THREAD:
            return outcome
        for _ in range(DRAWS_IN_A_THREAD - 1):
            # A plant that broke its case has no ratio, and stands as a miss.
            if 0 < outcome.ratio < LEAST_RATIO:
                self._rig.redraws += 1
                outcome = self._slow_a_line(kind, patterns)
        return outcome

    def _slow_a_line(self, kind: str, patterns: Sequence[str]) -> Outcome:
        case = self._case(patterns)
        profile = self._profile(case)
        added = self.draw.uniform(*SHARES) * profile.plain
        # Ranks work side by side.
        workers = 2 if patterns is IN_RANKS else 1
        lines = self._lines(profile, in_others=patterns is not IN_ONE_THREAD)
        often = [item for item in lines.items() if added * workers / item[1] >= LEAST_SECONDS]
        position, runs = self.draw.choice(often)
        return self._try(case, position, _taking(kind, added * workers / runs))

    def profile_a_line(self, kind: str) -> tuple[bool, float, float]:
        """Plants what is to outweigh every other line, and runs `profile` there.

        Returns whether its line is first, the total over a timing of its own, and the seconds.
        """
        case = self._case(IN_ONE_THREAD)
        profile = self._profile(case)
        lines = self._lines(profile, in_others=False).items()
        position, runs = self.draw.choice(
            [n for n in lines if profile.plain / n[1] >= LEAST_SECONDS]
        )
        position, commit = self._plant(case, position, _taking(kind, 1.5 * profile.plain / runs))
        head = _target(self._rig, commit)
        job = partial(time_case, case=case, head=head, base=self._base, sampling=Sampling())
        paired = self._bench.engine.submit(job, case).result()
        # Otherwise one of the case's own lines may rightly come first.
        if median(paired.ratios or [0]) < LEAST_PROFILED_RATIO:
            self._rig.redraws += 1
            return self.profile_a_line(kind)
        started, words = time.monotonic(), (case.name, "--target", commit, "--format=json")
        found = json.loads(self._rig.run("torchrec_asv", "profile", *words).stdout)
        seconds, first = time.monotonic() - started, found["lines"][0]
        alone = self._bench.engine.submit(partial(job, base=None), case).result()
        total = sum(line["seconds"] for line in found["lines"]) / median(alone.head.values)
        is_first = (first["file"], first["line"]) == position
        instead = "" if is_first else f"; first is {first['text']}, in {case.name}"
        print(f"  {position}, {kind}: total {total:.3f}, {seconds:.1f} s{instead}", flush=True)
        return is_first, total, seconds

    def allocate(self) -> Outcome:
        case = self._case(WEIGHED)
        lines = self._lines(self._profile(case), in_others=False)
        position = self.draw.choice([position for position, runs in lines.items() if runs <= 2])
        (weighed,) = self._bench.pair(self._base, self._base).compare(
            [case], Rule(0.03), Policy.ONCE
        )
        assert weighed.values
        # Wherever the line lies, this raises the peak.
        numbers = round(self.draw.uniform(1.3, 2) * weighed.values[0] / 4)
        return self._try(case, position, f"_planted = torch.ones({numbers})")

    def _case(self, patterns: Sequence[str]) -> Case:
        return self._bench.select([self.draw.choice(patterns)], kernels=False)[0]

    def _profile(self, case: Case) -> Profile:
        if case.name not in self._profiles:
            job = partial(profile_job, case=case, target=self._base, fresh="to_dict" in case.name)
            profile = self._bench.engine.submit(job, case).result()
            assert profile
            self._profiles[case.name] = profile
        return self._profiles[case.name]

    def _lines(self, profile: Profile, in_others: bool) -> dict[tuple[str, int], float]:
        """Counts how often the case runs each simple statement."""
        runs: dict[tuple[str, int], float] = {}
        for node in profile.nodes:
            is_wanted = node.kind == "line" and _is_in_others(profile, node) == in_others
            if is_wanted and node.hits >= 0.5 and node.line in _simple_statements(node.file):
                runs[node.file, node.line] = runs.get((node.file, node.line), 0) + node.hits
        return dict(sorted(runs.items()))

    def _plant(
        self, case: Case, position: tuple[str, int], code: str
    ) -> tuple[tuple[str, int], str]:
        """Commits the code among decoys. Returns where it then stands, and the commit."""
        files, profile = RELEASES[NEAR].files(), self._profile(case)
        runs = self._lines(profile, in_others=False) | self._lines(profile, in_others=True)
        decoys = self.draw.sample([other for other in runs if other != position], DECOYS)
        added = {decoy: HARMLESS.format(0) for decoy in decoys} | {position: unless_scripted(code)}
        for (file, number), text in sorted(added.items(), reverse=True):
            lines = files[file].split(b"\n")
            indent = lines[number - 1].removesuffix(lines[number - 1].lstrip())
            lines.insert(number - 1, indent + text.encode())
            files[file] = b"\n".join(lines)
        file, number = position
        number += sum(other == file and line < number for other, line in decoys)
        return (file, number), self._rig.commit_files(files, code)

    def _try(self, case: Case, position: tuple[str, int], code: str) -> Outcome:
        position, commit = self._plant(case, position, code)
        (file, number), head = position, _target(self._rig, commit)
        item, seconds = _explained(self._bench, self._base, head, case)
        found = item.explanation or Explanation(causes=[])
        blamed = list(dict.fromkeys((n.file, n.line) for c in found.causes for n in c.lines))
        rank = blamed.index(position) + 1 if position in blamed else 0
        size = item.ratio.value if item.ratio else 0
        print(
            f"  {file}:{number}, {code}: {size:.2f}x {item.reason}, place {rank}, {seconds:.1f} s"
        )
        if rank != 1:
            print("\n".join(f"    {line}" for line in [case.name, *why_changed(item)]), flush=True)
        return Outcome(size, rank, _unexplained_part(found), seconds)


def planted_lines(rig: Rig, count: int) -> None:
    """Slowdowns at random lines: Python work, an operator, a sleep, in a rank and in a thread."""
    with _planter(rig) as planter:
        _sum_up(rig, [planter.slow_down(*plan) for plan in islice(cycle(SLOWDOWNS), count)])


def profiled_lines(rig: Rig, count: int) -> None:
    """Whether `profile` puts a planted line first, and adds up to the timed call."""
    with _planter(rig) as planter:
        kinds = islice(cycle(("python", "operator", "sleep")), count)
        firsts, totals, seconds = zip(*map(planter.profile_a_line, kinds), strict=True)
    print(f"  The line is first in {sum(firsts)} of {count}")
    print(f"  totals over the timed call: {min(totals):.2f} to {max(totals):.2f}")
    print(f"  seconds: median {median(seconds):.1f}, longest {max(seconds):.1f}")
    rig.require(sum(firsts) >= 0.95 * count, "the planted line is first 19 times in 20")
    rig.require(all(abs(total - 1) <= 0.1 for total in totals), "each total is within 10%")
    rig.require(max(seconds) <= MOST_PROFILE_SECONDS, f"it takes {MOST_PROFILE_SECONDS} s at most")


def planted_allocations(rig: Rig, count: int) -> None:
    """Tensors made at random lines."""
    with _planter(rig) as planter:
        _sum_up(rig, [planter.allocate() for _ in range(count)])


def release_causes(rig: Rig, count: int) -> None:
    """Whether each change of the core tier between the first releases gets a cause."""
    # The later releases change nothing in it.
    targets = [_target(rig, rig.commit_release(version)) for version in list(RELEASES)[: count + 1]]
    found = []
    with open_bench(find_workspace(rig.workspace), targets[-1:]) as bench:
        cases = [case for case in bench.select([], kernels=False) if case.decides]
        for base, head in pairwise(targets):
            pair = bench.pair(base, head)
            changed = [c for c in pair.compare(cases, Rule(0.03), Policy.ONCE) if c.has_changed]
            bench.explainer(base, head, 0.03).explain(changed, is_shown=False)
            found += [item.explanation for item in changed if item.explanation]
    # Causes that go against the change are never shown, so a wrong one counts as none.
    with_causes = [explanation for explanation in found if explanation.causes]
    rig.require(bool(found) and len(with_causes) >= 0.8 * len(found), "four in five have a cause")
    print(
        f"  {len(found)} explanations, {len(found) - len(with_causes)} with no cause;"
        f" unexplained: median {median(map(_unexplained_part, found)):.0%} of the change"
    )


@contextmanager
def _planter(rig: Rig) -> Iterator[Planter]:
    base = _target(rig, rig.commit_release(NEAR))
    with open_bench(find_workspace(rig.workspace), [base]) as bench:
        yield Planter(rig, bench, base)


def _target(rig: Rig, commit: str) -> Target:
    history = Repository(rig.clone)
    return Target(history.source(history.commit(commit)), find_workspace(rig.workspace).stack())


def _explained(bench: Bench, base: Target, head: Target, case: Case) -> tuple[Comparison, float]:
    (item,) = bench.pair(base, head).compare([case], Rule(0.03), Policy.ONCE)
    started = time.monotonic()
    bench.explainer(base, head, 0.03).explain([item], is_shown=False)
    return item, time.monotonic() - started


def _taking(kind: str, seconds: float) -> str:
    if kind == "sleep":
        return f"__import__('time').sleep({seconds:.6f})"
    if kind == "operator":
        return f"torch.empty({round(seconds / SECONDS_PER_RANDOM_NUMBER)}).normal_()"
    work = "[str(i) for i in range({})]"
    each = min(timeit.repeat(work.format(1000), number=1, repeat=20)) / 1000
    return work.format(round(seconds / each))


@cache
def _simple_statements(file: str) -> set[int]:
    """Gives the numbers of the lines before which one more statement can stand."""
    source = RELEASES[NEAR].files().get(file, b"")
    nodes = ast.walk(ast.parse(source if re.search(rb"^import torch$", source, re.M) else ""))
    simple = (node for node in nodes if isinstance(node, ast.Assign | ast.Return | ast.AnnAssign))
    return {node.lineno for node in simple if node.lineno == node.end_lineno}


def _is_in_others(profile: Profile, node: Node) -> bool:
    while node.parent > 1:
        node = profile.nodes[node.parent]
    return node.parent == 1


def _unexplained_part(found: Explanation) -> float:
    if not found.measured:
        return 1
    return abs((found.unexplained or 0) / (found.measured[1] - found.measured[0] or 1))


def _sum_up(rig: Rig, outcomes: Sequence[Outcome]) -> None:
    _, ranks, parts, seconds = zip(*outcomes, strict=True)
    print(
        f"  The line is first in {ranks.count(1)} of {len(ranks)}, and among the first three in"
        f" {sum(1 <= rank <= 3 for rank in ranks)}. Unexplained: median {median(parts):.0%} of the"
        f" change, {max(parts):.0%} at most. Explaining: median {median(seconds):.1f} s,"
        f" {max(seconds):.1f} s at most"
    )
    rig.require(ranks.count(1) >= 0.9 * len(ranks), "the planted line is first nine times in ten")
