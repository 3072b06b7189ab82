"""What can change a trace beside the code: the stack, environment variables and a user's files.

A variable may hold a secret, so no value leaves its machine, and none is stored.
"""

import os
import re
from collections.abc import Iterable
from functools import lru_cache, partial

from msgspec.structs import replace

from torchrec_asv.core.cache_folder import digest
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.reach.trace_records import Trace
from torchrec_asv.stacks.table import Stack
from torchrec_asv.worker.runtime.inputs import STACK_VARIABLE
from torchrec_asv.workspace.bench import Bench
from torchrec_asv.workspace.settings import PREFIX

# No path holds it, so it can stand around the name of a variable.
_MARK = "\0"


class Surroundings:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        engine = bench.engine
        self._variables = _variables() if engine.is_local else engine.submit(_variables).result()
        self._of_the_stack = sorted(filter(STACK_VARIABLE.match, self._variables))

    def key(self, stack: Stack) -> str:
        """Names what holds for all traces. Native code may read any variable of the stack."""
        installed = self._bench.versions if stack.python else {}
        threads = self._bench.workspace.settings.threads
        return digest(stack.key, stack.extras, installed, threads, self._values(self._of_the_stack))

    def around(self, trace: Trace) -> str:
        """Names how the variables and files stand that the trace has read."""
        return digest(
            self._values(trace.variables), [stamp_of(with_values(p)) for p in trace.inputs]
        )

    def set_and_read(self, traces: Iterable[Trace], targets: Iterable[Target]) -> list[str]:
        """Lists the variables of the libraries that a report should name."""
        read = {name for trace in traces for name in trace.variables if trace.variables[name]}
        for target in targets:
            if others := [name for name in self._of_the_stack if name not in read]:
                job = partial(_read_by_the_stack, target=target, names=others)
                read.update(self._bench.engine.submit(job).result())
        return sorted(read & self._variables.keys())

    def _values(self, names: Iterable[str]) -> list[tuple[str, str | None]]:
        return [(name, self._variables.get(name)) for name in names]


surroundings_of = lru_cache(maxsize=1)(Surroundings)


def without_values(trace: Trace) -> Trace:
    """Replaces the value of each variable that was read with its name, in the trace's paths."""

    def masked(path: str) -> str:
        for name in filter(os.environ.get, trace.variables):
            parts = path.split(_MARK)
            parts[::2] = (p.replace(os.environ[name], _MARK + name + _MARK) for p in parts[::2])
            path = _MARK.join(parts)
        return path

    inputs, data = (tuple(map(masked, paths)) for paths in (trace.inputs, trace.data))
    return replace(trace, inputs=inputs, data=data)


def with_values(path: str) -> str:
    return re.sub(f"{_MARK}(.*?){_MARK}", lambda found: os.environ.get(found[1], ""), path)


def stamp_of(path: str) -> tuple[int, int] | None:
    try:
        about = os.stat(path)
    except OSError:
        return None
    return about.st_size, about.st_mtime_ns


def _variables(lane: Lane | None = None) -> dict[str, str]:
    """Gives a digest of each one that the workers inherit, apart from our own settings."""
    return {
        name: digest(value) for name, value in os.environ.items() if not name.startswith(PREFIX)
    }


def _read_by_the_stack(lane: Lane, target: Target, names: list[str]) -> list[str]:
    try:
        with lane.bare_worker(target) as worker:
            return list(worker.call(remote.inputs.read_by_the_stack, names=names))
    except CaseError:  # The report says why the target cannot be imported.
        return []
