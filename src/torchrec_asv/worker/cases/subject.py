"""The case that this process measures: an ordinary asv benchmark, with its parameters bound."""

import ast
import gc
import inspect
import math
import os
import pickle
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from torchrec_asv.worker.cases.conventions import (
    attribute_of,
    benchmark_of,
    find_benchmark,
    kind_of,
    member_for,
    needs_own_setup,
    param_reprs,
)
from torchrec_asv.worker.cases.pytest_case import PytestCase
from torchrec_asv.worker.cases.script import OneShot, Script
from torchrec_asv.worker.runtime import gpus, linux, roots
from torchrec_asv.worker.runtime.arguments import Naming
from torchrec_asv.worker.runtime.failures import Skip, WrongOutput, refusal
from torchrec_asv.worker.runtime.forks import in_a_fork
from torchrec_asv.worker.runtime.loading import freeze_heap
from torchrec_asv.worker.runtime.ports import claim_port

ON_CUDA = os.environ.get("TORCHREC_ASV_DEVICE") == "cuda"
CACHE_FILE = "cache.pickle"

Call = Callable[[], Any]

_caches_in_process: dict[str, Any] = {}
_selected: list["Subject"] = []
# By process, what holds its port.
_ports: dict[int, ExitStack] = {}


class Subject:
    """One case, found by the arguments that `Naming` describes."""

    def __init__(
        self, name: str, params: Sequence[str], cache: str, is_own: bool, test: Any
    ) -> None:
        self.is_own = is_own
        self._meet_apart()  # Its module may start a group when it is imported.
        self.test = PytestCase(*test) if test else None
        self.benchmark = benchmark_of(name, self.test) if self.test else find_benchmark(name)
        self.kind = kind_of(self.benchmark)
        self.instance = getattr(self.benchmark.func, "__self__", None)
        values = tuple(
            grid[reprs.index(text)] if text in reprs else ast.literal_eval(text)
            for text, reprs, grid in zip(
                params, param_reprs(self.benchmark), self.benchmark._params, strict=True
            )
        )
        if values in self.benchmark._skip_tuples:
            raise Skip("the benchmark skips these parameters")
        self.benchmark._current_params = values
        if self.benchmark.setup_cache_key:
            self.benchmark.set_cache(_load_cache(self.benchmark, cache))
        self.arguments = self.benchmark._build_params()
        self.is_raw = self.kind == "timeraw"
        self.script = self.instance if isinstance(self.instance, Script) else None
        self.is_one_shot = isinstance(self.script, OneShot) or bool(test)
        self.runs_apart = self.is_raw or self.is_one_shot
        self.call_here: Call = partial(self.benchmark.func, *self.arguments)
        self.call: Call = self.call_here
        if self.is_one_shot:
            self.call = partial(in_a_fork, self.call_here)
        self.may_use_up_setup = is_own and bool(self.benchmark._setups) and not self.script
        self.at_finish: Callable[[], None] = lambda: None
        self._is_set_up = False

    @property
    def needs_own_setup(self) -> bool:
        """Whether each call needs a `setup`. It is known only after one, which may set `number`."""
        return needs_own_setup(self.benchmark)

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute_of(self.benchmark, name, default)

    def observe(self, look: Callable[[Call], Any]) -> Any:
        """Returns what `look` makes of one call, in the process where that runs."""
        looking = partial(look, self.call_here)
        return in_a_fork(looking) if self.is_one_shot else looking()

    def run_raw(self, before: str, after: str = "") -> None:
        """Runs a `timeraw_` benchmark in a new interpreter, with code around what is timed."""
        returned = self.call()
        code, setup = (returned, "") if isinstance(returned, str) else returned[:2]
        program = "\n".join(map(textwrap.dedent, (setup, before, code, after)))
        subprocess.run([sys.executable, "-c", program], check=True)

    def roots_as_program(self) -> str:
        """Returns code that sets the roots, with the folders that a script adds once it runs."""
        job = self.script and self.script.job.on_this_side()
        return roots.as_program(*([os.path.dirname(job.path), job.folder] if job else []))

    def second_call(self) -> AbstractContextManager[None]:
        """Forgives a user's benchmark for failing in a second call, which asv would not make."""
        return suppress(Exception) if self.may_use_up_setup else nullcontext()

    def set_up(self) -> None:
        """Runs `setup`, after the `teardown` of the one before."""
        self.tear_down()
        self._meet_apart()
        self._is_set_up = True
        try:
            for setup in self.benchmark._setups:
                _require_finished(setup(*self.arguments), "its `setup`")
        except NotImplementedError as error:
            if self.script:
                raise
            raise Skip(error) from None
        synchronize()

    def _meet_apart(self) -> None:
        if self.is_own and os.getpid() not in _ports:
            claim_port(_ports.setdefault(os.getpid(), ExitStack()))

    def tear_down(self) -> None:
        if self._is_set_up:
            self._is_set_up = False
            self.benchmark.do_teardown()

    def close(self) -> None:
        self.tear_down()
        if self.script:
            self.script.close()

    def check(self, output: object) -> bool:
        """Checks a call's output. Returns whether the benchmark has a check."""
        _require_finished(output, "it")
        check = member_for(self.benchmark, "check_output")
        if check:
            try:
                check(output, *self.arguments)
            except AssertionError as error:
                raise WrongOutput(str(error) or "an assertion failed") from error
        return bool(check)


def _require_finished(returned: object, who: str) -> None:
    """Refuses what an `async def` or a function with `yield` returned: its body has not run."""
    if inspect.iscoroutine(returned):
        returned.close()
        kind, remedy = "a coroutine", "`asyncio.run`"
    elif inspect.isgenerator(returned) or inspect.isasyncgen(returned):
        kind, remedy = "a generator", "a loop"
    else:
        return
    raise refusal(
        f"{who} returned {kind}, whose work was never done. "
        f"Run it to its end from a plain function, with {remedy}"
    )


def fill_cache(name: str, folder: str) -> bool:
    """Runs `setup_cache` in the folder, and says whether its value could be pickled.

    As in asv, the benchmarks later run there too.
    """
    os.chdir(folder)
    value = find_benchmark(name).do_setup_cache()
    try:
        pickled = pickle.dumps(value)
    except Exception:
        return False
    Path(folder, CACHE_FILE).write_bytes(pickled)
    return True


def _load_cache(benchmark: Any, folder: str) -> Any:
    if folder:
        os.chdir(folder)
        if os.path.exists(CACHE_FILE):
            return pickle.loads(Path(CACHE_FILE).read_bytes())
    if benchmark.setup_cache_key not in _caches_in_process:
        _caches_in_process[benchmark.setup_cache_key] = benchmark.do_setup_cache()
    return _caches_in_process[benchmark.setup_cache_key]


def synchronize() -> None:
    if ON_CUDA:
        gpus.synchronize_all()


def current() -> Subject:
    return _selected[0]


def select(**naming: Unpack[Naming]) -> None:
    _selected[:] = [Subject(**naming)]


def prime(**naming: Unpack[Naming]) -> tuple[bool, bool]:
    """Runs the case once and checks it.

    Returns whether this process can be forked, and whether a call uses up its `setup`.
    Its forks inherit lazy imports, compiled code and a new instance, but none of the case's data.
    """
    os.chdir(tempfile.mkdtemp(dir="."))
    # A large hole in the heap would serve a fork's allocations, and keep their pages once freed.
    linux.return_freed_memory()
    threads = linux.thread_count()
    subject = Subject(**naming)
    if subject.kind != "track":  # A warm-up could change its value.
        try:
            subject.set_up()
            subject.check(subject.call())
        finally:
            subject.close()
    is_spent, is_fresh = subject.script and not subject.is_one_shot, subject.needs_own_setup
    del subject
    select(**naming)
    gc.collect()
    linux.trim_heap()
    freeze_heap()
    return linux.thread_count() <= threads and not (ON_CUDA or is_spent), is_fresh


def track() -> list[float]:
    subject, outputs = current(), []

    def keeping(*_: object) -> Any:
        outputs.append(subject.call())
        return outputs[0]

    subject.set_up()
    subject.benchmark.func = keeping  # The value of a `mem_` benchmark is not its output.
    value = subject.benchmark.run(*subject.arguments)
    for output in outputs:
        subject.check(output)
    samples = [float(item) for item in (value["samples"] if isinstance(value, dict) else [value])]
    if not (samples and all(map(math.isfinite, samples))):
        raise Skip(f"it returned {value!r:.100}, which is no finite number")
    return samples


def sizes_in_test() -> list[float]:
    """Runs a test once. Returns its calls of the timed functions, and their largest argument."""
    subject = current()
    assert subject.test
    subject.set_up()
    _, calls, largest = in_a_fork(subject.test.sizes)
    return [calls, largest]


def finish() -> None:
    for subject in _selected:
        subject.at_finish()
        subject.close()
    if port := _ports.pop(os.getpid(), None):
        port.close()
