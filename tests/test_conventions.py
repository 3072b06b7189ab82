"""Benchmarks and settings as other asv projects write them."""

import json
import math
import re
import zipfile
from pathlib import Path

import pytest
from helpers import (
    SMALL_PACKAGE,
    Clone,
    asv,
    cli,
    made_up_workspace,
    make_workspace,
)

from torchrec_asv.core.errors import UserError
from torchrec_asv.results.catalog import read_catalog
from torchrec_asv.stacks.extras import read_requirements
from torchrec_asv.stacks.install import ensure_installed, remove_stack
from torchrec_asv.suite.assembly import SuiteError
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.config import ASV_BUILD_SETTINGS, ASV_SETTINGS
from torchrec_asv.workspace.notices import KEYS
from torchrec_asv.workspace.opening import find_workspace

HERE = Path(__file__).parent
OURS = """
import json, os
from torchrec.sparse.dial import SPINS

def track_variables():
    with open(os.environ["CACHE_LOG"] + ".json", "w") as file:
        json.dump({name: value for name, value in os.environ.items() if "ASV" in name}, file)
    return 1

def track_rate():
    return 100 + SPINS

track_rate.higher_is_better = True

def track_falling_rate():
    return 300 - SPINS

track_falling_rate.higher_is_better = True

def track_rough():
    return 500 + SPINS

track_rough.threshold = 50

def track_old_fault():
    return 1 / SPINS

class Checked:
    def track_it(self):
        return 1

    def check_output(self, output):
        assert output == 2
"""
GROWING = """
import torch
from torchrec.sparse.dial import SPINS

def step():
    return torch.ones(2_000_000 + 20_000 * SPINS)
"""


def with_suite(folder):
    (folder / "perf").mkdir(parents=True)
    files = {"__init__": "", "common": "N = 5\n", "suite": (HERE / "asv_benchmarks.py").read_text()}
    for name, text in files.items():
        (folder / "perf" / f"{name}.py").write_text(text)
    return folder


def results_in(folder, commit):
    """Each value, or only whether there is one where it is a time."""
    (file,) = folder.glob(f"results/*/{commit[:8]}-*.json")
    rows = json.loads(file.read_text())["results"]

    def shown(name, value):
        if value is None or math.isnan(value):
            return "failed" if value is None else "skipped"
        return "timed" if ".time_" in name else value

    return {name: [shown(name, v) for v in row[0] or [None, None]] for name, row in rows.items()}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = Clone(tmp_path_factory.mktemp("conventions") / "clone", files=SMALL_PACKAGE)
    clone.base, clone.head = clone.plant_dial(), clone.turn_dial(100)
    return clone


@pytest.fixture(scope="module")
def workspace(clone):
    config = {"benchmark_dir": "perf", "regressions_thresholds": {".*": 5.0}}
    folder = made_up_workspace(with_suite(clone.path.parent / "on"), clone, {}, config)
    (folder / "perf" / "ours.py").write_text(OURS)
    return folder


@pytest.mark.stack
def test_a_suite_gives_the_same_with_the_plugin_and_without_it(clone, workspace, tmp_path):
    env = {"CACHE_LOG": str(tmp_path / "on.log"), "TORCHREC_ASV_LANES": "2"}
    select = "-b", r"^suite\.(?!.*track_(pop|once|twice)_)", "-b", "track_variables"
    arguments = "run", "HEAD^!", *select, "-e", "--durations", "3"
    on = asv(*arguments, cwd=workspace, env=env, status=2, traceback=True)
    plain = with_suite(tmp_path / "off")
    config = {"version": 1, "repo": str(clone.path), "branches": ["main"], "benchmark_dir": "perf"}
    config |= {"environment_type": "existing", "launch_method": "forkserver"}
    (plain / "asv.conf.json").write_text(json.dumps(config))
    python = ensure_installed(find_workspace(workspace).stack())
    env = {"CACHE_LOG": str(tmp_path / "off.log"), "HOME": str(tmp_path)}
    asv("machine", "--yes", cwd=plain, env=env)
    arguments = (
        "run",
        "--quick",
        f"--environment=existing:{python}",
        "--set-commit-hash",
        clone.head,
    )
    asv(*arguments, cwd=plain, env=env, status=2, traceback=True)

    ours, theirs = (results_in(folder, clone.head) for folder in (workspace, plain))
    for results in (ours, theirs):
        assert set(results.pop("suite.Loud.track_it")) == {"failed"}
    assert {name: ours[name] for name in theirs} == theirs
    assert theirs["suite.Cached.track_length"] == [1, 1, 1]
    assert theirs["suite.track_skipping"] == [1, "skipped", "skipped"]
    assert [name for name in theirs if "failed" in theirs[name]] == [
        "suite.WrongSignature.track_it"
    ]
    assert (tmp_path / "on.log").read_text() == (tmp_path / "off.log").read_text() == "ran\n"

    variables = json.loads((tmp_path / "on.log.json").read_text())
    assert (variables["ASV_COMMIT"], variables["ASV_PROJECT"]) == (clone.head, "torchrec")
    assert (variables["ASV_CONF_DIR"], variables["ASV_ENV_TYPE"]) == (str(workspace), "virtualenv")
    assert Path(variables["ASV_ENV_DIR"]) == python.parents[1]
    assert all(variables[name] for name in ("ASV", "ASV_ENV_NAME", "ASV_BUILD_DIR"))
    for name in ("repeat", "choices", "regressions_thresholds"):
        assert on.stderr.count(f"Warning: `{name}`") == 1
    assert re.search(r'about to fail.*Traceback.*raise ValueError\("no data"\)', on.stdout, re.S)
    assert f"torchrec-asv debug suite.Loud.track_it --target {clone.head[:12]}" in on.stdout
    assert re.search(r"suite\.\S+ +\d", on.stdout.partition("total duration")[2])


@pytest.mark.stack
def test_diff_obeys_a_benchmarks_direction_and_threshold(clone, workspace):
    done = cli(
        "diff", clone.base, clone.head, "-b", "rate$|rough|old_fault", cwd=workspace, status=1
    )
    rows = dict(re.findall(r"(?m)^(\w[a-z ]*?) +ours\.track_(\w+)", done.stdout))
    assert rows == {
        "worse": "falling_rate",
        "better": "rate",
        "failed on the base": "old_fault",
        "same": "rough",
    }
    assert "1 the same within 50%" in done.stdout
    assert f"torchrec-asv debug ours.track_old_fault --target {clone.base[:12]}" in done.stdout


@pytest.mark.stack
def test_a_history_obeys_them_too_and_a_mended_check_is_measured_again(clone, tmp_path):
    workspace = made_up_workspace(tmp_path, clone, {"ours.py": OURS}, scripts=["train.py:step"])
    (workspace / "train.py").write_text(GROWING)
    done = cli("run", "HEAD~1..HEAD", "-b", "rate$|rough|Checked", cwd=workspace)
    assert re.findall(r"(?m)^  (\w+) .* ours\.track_(\w+)$", done.stdout) == [
        ("worse", "falling_rate"),
        ("better", "rate"),
    ]
    assert "torchrec-asv debug ours.Checked.track_it" in done.stdout
    page = (workspace / "html" / "index.html").read_text()
    assert "torchrec-asv debug ours.Checked.track_it" in page
    opened = page.partition('<section id="open">')[2].partition("</section>")[0]
    assert re.search(r'(?s)class="worse">\W+33%.*class="better">\W+2x', opened)
    (workspace / "benchmarks" / "ours.py").write_text(OURS.replace("output == 2", "output == 1"))
    clone.git("branch", "newer", clone.git("commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "New"))
    assert "No value" not in cli("run", "HEAD~1..HEAD", "-b", "Checked", cwd=workspace).stdout
    config = workspace / "asv.conf.json"
    config.write_text(config.read_text().replace('["HEAD"]', '["newer"]'))
    asv("run", "NEW", "-b", "Checked|old_fault|peakmem_step", cwd=workspace)
    (peak,) = results_in(workspace, clone.git("rev-parse", "newer"))[
        "script_train.Function.peakmem_step"
    ]
    assert peak == pytest.approx(16e6, rel=0.05)
    assert len(list(workspace.glob("results/*/????????-*.json"))) == 3
    assert "ours.track_old_fault" not in results_in(workspace, clone.head)
    assert {entry.name for entry in read_catalog(workspace / "results")} > {"ours.track_old_fault"}


VERSIONED = """
import functools

def _plainly(function):
    def wrapper(self):
        return function(self)
    return wrapper

def _work(size):
    return sum(range(SIZE))

class Decorated:
    @_plainly
    def time_it(self):
        sum(range(SIZE))

class Lambda:
    params = [[lambda: sum(range(SIZE))]]
    def time_it(self, function):
        function()

class Partial:
    def time_it(self, function):
        function()
    time_it.params = [functools.partial(_work, 1)]

class Literal:
    params = [SIZE]
    def time_it(self, size):
        pass
"""
IMPORTING = "from {} import N\n\ndef time_it():\n    return N\n"


@pytest.mark.stack
def test_a_series_restarts_with_any_code_that_it_runs(tmp_path):
    config = {"benchmark_dir": "perf"}
    workspace = find_workspace(make_workspace(tmp_path, config=config, pythonpath="lib", lanes=1))
    for size in ("100", "200"):
        files = {
            f"perf/v{size}.py": VERSIONED.replace("SIZE", size),
            f"perf/common{size}.py": f"N = {size}\n",
            f"perf/absolute{size}.py": IMPORTING.format(f"perf.common{size}"),
            f"lib/mine{size}.py": f"N = {size}\n",
            f"perf/outside{size}.py": IMPORTING.format(f"mine{size}"),
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
    with open_bench(workspace, [workspace.reference]) as bench:
        versions = {b.name: b.version for b in bench.benchmarks if b.metric == "time" and b.is_own}
    olds = [name for name in versions if "100" in name]
    kept = [name for name in olds if versions[name] == versions[name.replace("100", "200")]]
    assert (len(olds), kept) == (6, ["v100.Literal.time_it"])


def wheel_of(folder, name, *requires):
    path, info = folder / f"{name}-1-py3-none-any.whl", f"{name}-1.dist-info"
    needs = "".join(f"Requires-Dist: {item}\n" for item in requires)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", "N = 9\n")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{needs}"
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")
    return path.name


@pytest.mark.stack
def test_a_missing_module_is_named_and_requirements_add_it_beside_the_stack(tmp_path):
    own = {"own.py": "from mine import N\n\ndef track_it():\n    return N\n"}
    workspace = find_workspace(make_workspace(tmp_path, benchmarks=own, lanes=1))
    with pytest.raises(SuiteError) as missing, open_bench(workspace, [workspace.reference]):
        pass
    assert "No module named 'mine' at benchmarks/own.py:1. Add it to" in str(missing.value)
    assert "stack" not in str(missing.value)

    wheel = wheel_of(tmp_path, "mine", "torch", "torchrec", "fbgemm-gpu")
    shared = ensure_installed(workspace.stack()).parents[1]
    before = sorted(shared.glob("lib/*/site-packages/*"))
    done = cli("debug", "own.track_it", cwd=tmp_path, env={"TORCHREC_ASV_REQUIREMENTS": wheel})
    assert "It ran, and returned 9." in done.stdout
    beside = ensure_installed(find_workspace(tmp_path, requirements=[wheel]).stack()).parents[1]
    added = {path.name for path in beside.glob("lib/*/site-packages/*")}
    remove_stack(beside)
    assert not [name for name in added if name.startswith(("torch", "fbgemm"))]
    assert sorted(shared.glob("lib/*/site-packages/*")) == before
    greedy = wheel_of(tmp_path, "greedy", "torch<2")
    with pytest.raises(UserError, match="keep their versions"):
        ensure_installed(find_workspace(tmp_path, requirements=[greedy]).stack())


def test_a_requirements_file_reads_as_its_entries(tmp_path):
    text = "\ufeff# Ours\r\npandas >= 2  # Frames\r\n\r\n-r MORE.TXT\r\n"
    (tmp_path / "requirements.txt").write_text(text, "utf-8")
    (tmp_path / "MORE.TXT").write_text("a==1 \\\n    --hash=sha256:00\n")
    assert read_requirements(["requirements.txt"], tmp_path) == ("a==1", "pandas>=2")
    with pytest.raises(UserError, match="no package"):
        read_requirements(["--upgrade"], tmp_path)


def test_a_benchmark_folder_that_is_missing_is_named(tmp_path, capsys):
    find_workspace(make_workspace(tmp_path, config={"benchmark_dir": "nowhere"}))
    assert "`benchmark_dir` is 'nowhere'" in capsys.readouterr().err


def test_the_manual_has_every_key_of_asv():
    manual = (HERE.parent / "docs" / "asv.md").read_text()
    table = "".join(line for line in manual.splitlines() if line.startswith("|"))
    assert [name for name in (*KEYS, *ASV_BUILD_SETTINGS) if f"`{name}`" not in table] == []
    assert [name for name in ASV_SETTINGS if f"`{name}`" not in manual] == []
