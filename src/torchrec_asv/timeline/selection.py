"""Choosing a history's cases, and listing their benchmarks for asv and the site."""

from collections.abc import Sequence

from torchrec_asv.core.console import say
from torchrec_asv.core.records import Case
from torchrec_asv.reach.data_files import with_data_in_version
from torchrec_asv.results.catalog import write_catalog
from torchrec_asv.suite.assembly import select_cases
from torchrec_asv.workspace.bench import Bench


class Selection:
    """Selects cases of a bench, and finds their companions. A dry one lists nothing."""

    def __init__(self, bench: Bench, is_dry: bool) -> None:
        self.bench = bench
        self.workspace = bench.workspace
        self.is_dry = is_dry
        self._listed: set[str] = set()

    def select(self, patterns: Sequence[str]) -> list[Case]:
        selected = self.bench.select(patterns, kernels=self.workspace.tracks_stacks)
        cases = self.with_leaks(self._with_data_in_versions(selected))
        if not patterns and self.workspace.settings.tier != "full" and self.bench.runs_the_suite:
            rest = "-b REGEX or TORCHREC_ASV_TIER=full reaches the rest"
            if self._follows_edits(patterns):
                rest = "Other cases are measured where a commit's edits reach them"
            say(f"Running the core tier. {rest}.")
        self.put_on_the_list(cases)
        return cases

    def others(self, patterns: Sequence[str]) -> list[Case]:
        """Lists the cases outside the core tier, unless the user has selected some."""
        if not self._follows_edits(patterns):
            return []
        every = select_cases(self.bench.unasked, [], "full", kernels=False, instructions=False)
        rest = (case for case in every if case.decides and case.benchmark.tier == "full")
        return [case for case in rest if not case.benchmark.script]

    def _follows_edits(self, patterns: Sequence[str]) -> bool:
        return not (patterns or self.workspace.settings.tier or self.workspace.is_built_in)

    def put_on_the_list(self, cases: Sequence[Case]) -> None:
        """Adds the cases' benchmarks to those that asv and the site show."""
        names = self._listed | {case.benchmark.name for case in cases}
        if names != self._listed and not self.is_dry:
            self._listed = names
            # The version of a script that is not selected is not known.
            methods = {b.method for b in self.bench.benchmarks if b.name in names}
            known = [b for b in self.bench.benchmarks if not b.script or b.method in methods]
            write_catalog(self.workspace.results, known, names)

    def _with_data_in_versions(self, cases: Sequence[Case]) -> list[Case]:
        bench, scripts = self.bench, {c.benchmark.method for c in cases if c.benchmark.script}
        bench.benchmarks = [
            with_data_in_version(bench, b, self.workspace.witnesses) if b.method in scripts else b
            for b in bench.benchmarks
        ]
        renewed = {b.name: b for b in bench.benchmarks if b.method in scripts}
        return [Case(renewed.get(c.benchmark.name, c.benchmark), c.params) for c in cases]

    def with_leaks(self, cases: Sequence[Case]) -> list[Case]:
        leaks = (c for case in cases for c in self._companions(case) if c.can_regress)
        return list({case.name: case for case in [*cases, *leaks]}.values())

    def with_companions(self, cases: Sequence[Case]) -> list[Case]:
        """Adds each time's counts and its leak."""
        every = (c for case in cases for c in (case, *self._companions(case)))
        return list({case.name: case for case in every}.values())

    def deciding(self, case: Case) -> Case:
        """Gives the time that a count belongs to, and any other case as it is."""
        (benchmark,) = (b for b in self.bench.benchmarks if b.name == case.benchmark.method)
        return Case(benchmark, case.params)

    def _companions(self, case: Case) -> list[Case]:
        return [
            Case(benchmark, case.params)
            for benchmark in self.bench.benchmarks
            if benchmark.method == case.benchmark.name != benchmark.name
            and benchmark.metric != "instructions"
        ]
