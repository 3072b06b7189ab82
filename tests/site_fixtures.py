"""Stored results on a small real history, made through the store and without torch."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from torchrec_asv.compare.readings import to_reading
from torchrec_asv.core.edit_records import CommitReach
from torchrec_asv.core.explanation_records import Cause, Explanation, Frame, Impact
from torchrec_asv.core.finding_records import WHOLE_SWEEP, Change, FollowUp, Span
from torchrec_asv.core.records import Benchmark, Case, Epoch, Machine, Measurement, Side
from torchrec_asv.results.catalog import write_catalog
from torchrec_asv.results.store import Store
from torchrec_asv.site.writing import write_pages
from torchrec_asv.sources.repository import Repository
from torchrec_asv.workspace.opening import find_workspace
from torchrec_asv.workspace.scaffold import create_workspace

# Text that would make an element if it were ever taken for HTML.
MARKUP = "<marquee>&amp;</marquee></script>"
COMMIT_URL = "https://example.invalid/torchrec/commit/"
MEASURED_AT = 1_700_000_000
EPOCH = Epoch(
    name="first",
    stack="1.8 (torch 2.13.0, fbgemm 1.8.0, cpu)",
    python="3.11",
    device="cpu",
    threads=1,
    reference="pypi:1.8.0",
    method=1,
)


def case(name, metric="time", unit="seconds", method="", **params):
    benchmark = Benchmark(
        name=name,
        method=method or name,
        metric=metric,
        unit=unit,
        version="current",
        params=[[repr(value)] for value in params.values()],
        param_names=list(params),
        doc="Every batch builds several `KJT`s.",
        code=f"def time_it(self):\n    return ShardedThing('{MARKUP}')",
    )
    return benchmark.cases[0]


BUILD = case("kjt.Build.time_build", keys=500, mode="eager")
BUILD_MEMORY = case("kjt.Build.peakmem_build", "memory", "bytes", keys=500, mode="eager")
BUILD_CALLS = case(
    "kjt.Build.track_build_python_calls",
    "python_calls",
    "calls",
    BUILD.benchmark.name,
    keys=500,
    mode="eager",
)
TO_DICT = case("kjt.ToDict.time_to_dict", keys=500)
FORWARD = case("ebc.Dlrm.time_forward")
ODD = case("odd.Odd.time_odd", label=MARKUP)
CASES = (BUILD, BUILD_MEMORY, BUILD_CALLS, TO_DICT, FORWARD, ODD)


def frame(name, base, head, *children):
    seconds = base * 1e-6, head * 1e-6
    place = "torchrec/sparse/jagged_tensor.py:17"
    return Frame(name=name, place=place, seconds=seconds, calls=(1, 1), children=list(children))


EXPLANATION = Explanation(
    causes=[
        Cause(
            kind="function",
            name="_maybe_compute_stride",
            file="/home/some one/.cache/trees/1f/torchrec/sparse/jagged_tensor.py",
            line=1042,
            calls=(1, 500),
            seconds=(4e-6, 84e-6),
            edited=True,
        ),
        Cause(kind="operator", name="aten::sum", calls=(0, 2), seconds=(0, 2e-5), bytes=(0, 4096)),
        Cause(kind="function", name=MARKUP, calls=(3, 0), seconds=(9e-6, 0)),
    ],
    tree=frame(
        "time_build",
        100,
        200,
        frame(
            "KeyedJaggedTensor.__init__",
            50,
            150,
            frame("_maybe_compute_stride", 4, 104, frame("aten::sum", 0, 20)),
            frame(MARKUP, 9, 0),
        ),
        frame("_assert_tensor_has_no_elements", 40, 41),
    ),
    counts={"python_calls": (40, 539), "tensor_bytes": (0, 4096)},
)


def git(folder, *arguments):
    identity = ["-c", f"user.name=Ada {MARKUP}", "-c", "user.email=ada@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


class Project:
    """A history of empty commits, and a workspace that follows it."""

    def __init__(self, folder: Path, length=12, subjects=None, tags=None, **config):
        self.clone, self.root = folder / "clone", folder / "work space"
        self.html = self.root / "html"
        (self.clone / "torchrec").mkdir(parents=True)
        (self.clone / "torchrec" / "__init__.py").touch()
        git(self.clone, "init", "-q", "-b", "main")
        git(self.clone, "add", ".")
        for index in range(length):
            self.commit((subjects or {}).get(index, f"Tidy the sharding plan (#{100 + index})"))
            if tag := (tags or {}).get(index):
                git(self.clone, "tag", tag)
        create_workspace(self.root, str(self.clone))
        self.configure(**config)
        suite = [case.benchmark for case in CASES]
        write_catalog(self.root / "results", suite, {benchmark.name for benchmark in suite})

    def commit(self, subject):
        git(self.clone, "commit", "-q", "--allow-empty", "-m", subject)
        return git(self.clone, "rev-parse", "HEAD")

    def configure(self, **config):
        path = self.root / "asv.conf.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | config))

    def accept(self, case, ratio, reason):
        entry = f"[[accept]]\ncase = '{case.benchmark.name}'\nratio = {ratio}\nreason = '{reason}'"
        (self.root / "accepted.toml").write_text(entry)

    def write_pages(self):
        """Our pages alone, which takes a tenth of the time of `asv publish`."""
        workspace = self.workspace
        write_pages(workspace, workspace.load_history(), self.html)
        return self

    @property
    def workspace(self):
        return find_workspace(self.root)

    @property
    def commits(self):
        return Repository(self.clone).log("HEAD")

    def line(self, machine="Xeon", epoch="first"):
        described = Machine(machine, f"{machine} CPU", "x86_64"), replace(EPOCH, name=epoch)
        store = Store(self.root / "results", *described)
        store.describe({})
        return Recorder(store, self.commits)


@dataclass
class Recorder:
    store: Store
    commits: list

    def record(self, case, values, paired=True, version=None, anchor=""):
        """`values` is a list, or maps positions to values. A time is in units of 100 us.

        On an anchor, which takes ten times as long as the reference, the unit is 1 ms.
        """
        if version:
            case = Case(replace(case.benchmark, version=version), case.params)
        for position, value in values.items() if isinstance(values, dict) else enumerate(values):
            measured = measurement(case, value, paired)
            reading = to_reading(case, measured, anchor, {anchor: 1e-3, "": 1e-4}, MEASURED_AT)
            self.store.save(self.commits[position], [(case, reading)])

    def carry(self, case, source, position, when=MEASURED_AT):
        origin = self.commits[source].id
        reading = self.store.readings(origin)[case.name]
        copy = replace(reading, carried_from=origin, measured_at=when)
        self.store.save(self.commits[position], [(case, copy)])

    def found(self, case, position, ratio, since=None, **fields):
        usual = {
            "kind": "commit" if since is None else "range",
            "commit": self.commits[position].id,
            "since": self.commits[position - 1 if since is None else since].id,
            "version": case.benchmark.version,
            "low": ratio and ratio / 1.01,
            "high": ratio and ratio * 1.01,
            "confirmed": True,
        }
        change = Change(name=case.name, metric=case.metric, ratio=ratio, **usual | fields)
        self.store.save_findings([change], [])

    def paired(self, case, since, position, ratio):
        ends = {"since": self.commits[since].id, "commit": self.commits[position].id}
        figures = {"ratio": ratio, "low": ratio / 1.01, "high": ratio * 1.01}
        pairing = FollowUp(name=case.name, version=case.benchmark.version, **ends, **figures)
        self.store.save_follow_ups([pairing])

    def settle(self, case, first, last):
        ends = self.commits[first].id, self.commits[last].id
        self.store.save_findings([], [Span(case.name, case.benchmark.version, 0.03, *ends)])

    def end_sweep(self):
        ends = self.commits[0].id, self.commits[-1].id
        self.store.save_findings([], [Span(WHOLE_SWEEP, "", 0.03, *ends)])


def measurement(case, value, paired):
    if isinstance(value, Side):
        return Measurement(head=value)
    if case.metric != "time":
        return Measurement(head=Side(values=[value]))
    ratios = [value * (1 + step / 400) for step in range(-9, 10, 2)]
    clock = [ratio * 2e-4 for ratio in ratios]
    base = Side(values=[2e-4] * len(ratios)) if paired else None
    return Measurement(head=Side(values=clock, wall=clock), base=base, ratios=ratios)


def eventful_project(folder):
    """One of everything: open, accepted, fixed and improved, dense and swept, on three lines."""
    subjects = {
        2: "Validate keys in to_dict (#102)",
        4: f"Compute the stride for each key {MARKUP} (#104)",
        6: 'Revert "Validate keys in to_dict (#102)" (#106)',
        9: "Check the bounds of indices (#109)",
    }
    project = Project(folder, 12, subjects, {0: "v1.0", 3: "v1.1", 11: "v1.2"})
    project.configure(show_commit_url=COMMIT_URL)
    project.accept(FORWARD, 1.2, f"Safety is worth it {MARKUP}")
    line = project.line()
    line.record(BUILD, [1] * 4 + [2] * 8)
    line.record(BUILD_MEMORY, [2e7] * 10 + [1e7] * 2)
    line.record(BUILD_CALLS, [40] * 4 + [539] * 8)
    line.found(BUILD, 4, 2, explanation=EXPLANATION)
    line.record(TO_DICT, {0: 1, 1: 1, 2: 1.3, 5: 1.3, 6: 1, 11: 1})
    line.record(FORWARD, {0: 1, 8: 1, 9: 1.1, 11: 1.1})
    for swept, position, ratio in ((TO_DICT, 2, 1.3), (TO_DICT, 6, 1 / 1.3), (FORWARD, 9, 1.1)):
        line.found(swept, position, ratio)
        line.settle(swept, 0, 11)
    failed = Side(status="failed", reason=f"ImportError: {MARKUP} ({project.root}/lib/ops.so)")
    skipped = Side(status="skipped", reason="This release has no permute.")
    line.record(ODD, {0: 9}, version="earlier")
    line.record(ODD, {1: skipped, 2: 1, 4: Side(status="needs_stack"), 7: 1.5, 11: failed})
    line.record(ODD, {8: 3}, paired=False)
    project.line("EPYC").record(BUILD, {3: 0.6, 4: 1.1, 8: 1.1})
    project.line(epoch="second").record(BUILD, {10: 3, 11: 3})
    return project


def costing(cost):
    impact = Impact(job="a DLRM step", case="dlrm_training.Step.time_step", share=0.02, cost=cost)
    return replace(EXPLANATION, impacts=[impact])


def followed_project(folder):
    """Regressions that were paired with the tip, whose readings say something a little different.

    v0.2.0 slows two cases, of which one is accepted and the other later eased. v0.3.0 is fixed.
    """
    project = Project(folder, 6, tags={index: f"v0.{index}.0" for index in range(6)})
    project.accept(FORWARD, 1.3, "Bounds are checked now")
    line = project.line()
    line.record(BUILD, [1, 1, 1.6, 1.6, 1.2, 1.2])
    line.found(BUILD, 2, 1.5, explanation=costing(0.001))
    line.found(BUILD, 4, 0.75)
    line.paired(BUILD, 1, 5, 1.11)
    line.record(FORWARD, [1, 1, 1.2, 1.2, 1.2, 1.2])
    line.found(FORWARD, 2, 1.2)
    line.record(TO_DICT, [1, 1, 1, 1.3, 1.3, 1.06])
    line.found(TO_DICT, 3, 1.3)
    line.found(TO_DICT, 5, 0.8)
    line.paired(TO_DICT, 2, 5, 1.001)
    line.record(ODD, [1, 1.1, 1.1, 1.1, 1.1, 1.1])
    line.found(ODD, 1, 1.1, explanation=costing(0.02))
    line.record(BUILD_MEMORY, [2e7] * 6)
    line.record(BUILD_CALLS, [40] * 5 + [Side(status="failed", reason="The profiler ran dry.")])
    edited = frozenset({("torchrec/optim/keyed.py", "KeyedOptimizer.step")})
    line.store.save_reach([CommitReach(line.commits[3].id, edited, edited)])
    return project
