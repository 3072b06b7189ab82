"""The suite: the installed benchmarks with a workspace's own, and the cases in it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

import torchrec_asv
from torchrec_asv.code.fingerprint import benchmark_version
from torchrec_asv.code.imported import imported_code
from torchrec_asv.code.shown_code import with_helpers
from torchrec_asv.core.case_names import compile_patterns
from torchrec_asv.core.console import warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import COMPANION_UNITS, Benchmark, Case, Metric
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.project import Project
from torchrec_asv.sources.source import Source, folder_reader, read_package, source_from_files
from torchrec_asv.worker.runtime.imports import SUITE_PACKAGE

_METRICS: dict[str, Metric] = {"time": "time", "timeraw": "time", "peakmem": "memory"}
_FIELD_TYPES = get_type_hints(Benchmark, include_extras=True)


def installed_suite() -> Path:
    package = Path(torchrec_asv.__file__).parent
    in_wheel = package / "installed_suite"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / SUITE_PACKAGE


def installed_files(project: Project) -> dict[str, bytes]:
    if not project.has_suite:
        return {f"{SUITE_PACKAGE}/__init__.py": b""}
    return read_package(installed_suite(), SUITE_PACKAGE)


def suite_source(
    project: Project, own_folder: Path | None, generated: Mapping[str, bytes] = {}
) -> Source:
    """Joins the installed suite, a workspace's folder, and `generated` modules by file name."""
    files = installed_files(project)
    for name, content in (read_package(own_folder, SUITE_PACKAGE) if own_folder else {}).items():
        if files.get(name, content) != content and not name.endswith("__init__.py"):
            warn(f"The workspace's {name} takes the place of the installed file of that name.")
        files[name] = content
    files |= {f"{SUITE_PACKAGE}/{name}": content for name, content in generated.items()}
    return source_from_files("the suite", files)


class SuiteError(UserError):
    """The benchmarks cannot be loaded. `output` has the traceback."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def discover(lane: Lane, targets: Sequence[Target]) -> list[Benchmark]:
    """Lists the benchmarks on the first target that can load them.

    A workspace's own file may import what only some of the targets have.
    """
    failures = {}
    for target in targets:
        try:
            with lane.bare_worker(target) as worker:
                found = worker.call(remote.discovery.list_benchmarks)
            break
        except CaseError as error:
            failures[target.label] = error
    else:
        reasons = "; ".join(f"on {label}, {error.reason}" for label, error in failures.items())
        raise SuiteError(
            f"The benchmarks cannot be loaded: {reasons}. `torchrec-asv debug .` shows it in full.",
            failures[targets[0].label].output,
        )
    describer = _Describer(lane, targets[0])
    described = {item["name"]: describer.benchmark(item) for item in found}
    return [series for benchmark in described.values() for series in _with_companions(benchmark)]


class _Describer:
    """Completes what the worker found with what only the source says."""

    def __init__(self, lane: Lane, target: Target) -> None:
        self._options = lane.options
        self._requirements = target.stack.extras
        own, folders = target.source.own, map(Path, lane.options.pythonpath)
        self._held_folders = [folder for folder in folders if not (own and own.has(folder))]
        self._files = read_package(Path(lane.suite, SUITE_PACKAGE), SUITE_PACKAGE)
        self._installed = installed_files(lane.options.project)

    def benchmark(self, found: dict[str, Any]) -> Benchmark:
        is_own = self._files.get(found["file"]) != self._installed.get(found["file"])
        metric = _METRICS.get(found["kind"], "track")
        version = found["own_version"] or self._version(found, is_own)
        fields = found | {"method": found["name"], "metric": metric, "version": version}
        fields["is_own"] = is_own
        if found["code"]:
            hooks, classes = (list(map(tuple, found[key])) for key in ("shown", "classes"))
            read, alias = self._files.get, self._options.alias
            fields["code"] = with_helpers(
                found["code"], read, hooks, classes, self._options.project, alias
            )
        for name, value in found["optional"].items():
            # Another project's benchmark may use the name for something else.
            try:
                fields[name] = msgspec.convert(value, _FIELD_TYPES[name])
            except msgspec.ValidationError:
                found["ignored"].append(name)
        if metric != "track" and fields.pop("higher_is_better", False):
            found["ignored"].append("higher_is_better")
        try:
            return msgspec.convert(fields, Benchmark)
        except msgspec.ValidationError as error:
            raise UserError(f"Benchmark {found['name']}: {error}") from None

    def _version(self, found: dict[str, Any], is_own: bool) -> str:
        functions, classes = (list(map(tuple, found[key])) for key in ("functions", "classes"))
        beyond = [found["environment"]]
        if is_own:
            beyond += [self._outside(found["file"]), self._requirements]
        return benchmark_version(
            self._files.get,
            functions,
            classes,
            found["needs_own_setup"],
            found["all_cores"],
            *filter(None, beyond),
            alias=self._options.alias,
            params_in=found["file"] if found["has_code_in_params"] else "",
        )

    def _outside(self, file: str) -> list[str]:
        """Returns the code in `pythonpath` that a file of the suite imports."""
        if not self._held_folders:
            return []
        from_folders, alias = folder_reader(self._held_folders), self._options.alias

        def read(path: str) -> bytes | None:
            top, slash, rest = path.partition("/")
            return self._files.get((SUITE_PACKAGE if top == alias else top) + slash + rest)

        reached = imported_code(
            lambda path: read(path) or from_folders(path), file, self._options.project
        )
        return [text for path, text in reached.items() if read(path) is None]


def _with_companions(benchmark: Benchmark) -> list[Benchmark]:
    stem = re.sub(r"(^|\.)[tT]ime_?([^.]*)$", r"\1track_\2", benchmark.name)
    counts = (
        msgspec.structs.replace(
            benchmark,
            name=f"{stem}_{metric}",
            metric=metric,
            unit=COMPANION_UNITS[metric],
            pretty_name=None,
            problem="",
        )
        for metric in benchmark.companions
    )
    return [benchmark, *counts]


def select_cases(
    benchmarks: Sequence[Benchmark],
    patterns: Sequence[str],
    tier: str,
    kernels: bool,
    instructions: bool,
) -> list[Case]:
    """Picks the cases that match a pattern, in any tier, or else those of the tier.

    Instructions are slow to count, so they must be asked for.
    """
    every_case = [case for benchmark in benchmarks for case in benchmark.cases]
    filters = compile_patterns(patterns, every_case)

    def is_wanted(case: Case) -> bool:
        matching = [regex.pattern for regex in filters if regex.search(case.name)]
        if case.metric == "instructions" and not instructions:
            return any("instructions" in pattern for pattern in matching)
        return bool(matching) if filters else tier == "full" or case.benchmark.tier != "full"

    wanted = list(filter(is_wanted, every_case))
    cases = [case for case in wanted if kernels or case.benchmark.tier != "stack"]
    if not cases:
        hint = (
            "FBGEMM's kernels do not follow TorchRec's commits: use `torchrec-asv measure`."
            if wanted
            else "`torchrec-asv list` shows the cases."
        )
        raise UserError(f"No case to run matches {' or '.join(map(repr, patterns))}. {hint}")
    return cases
