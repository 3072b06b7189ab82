"""Writing down what a case returns, and running its checks of other inputs."""

from collections.abc import Callable
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from torchrec_asv.worker.cases.conventions import other_inputs_of
from torchrec_asv.worker.cases.parts import Part, parts_of
from torchrec_asv.worker.cases.renewal import Renewal
from torchrec_asv.worker.cases.seeds import seed_all
from torchrec_asv.worker.cases.subject import current
from torchrec_asv.worker.cases.work import work_of
from torchrec_asv.worker.instruments.reports import Outputs, StoredPart
from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.channel import keep_alive
from torchrec_asv.worker.runtime.failures import WrongOutput, reply_of

# Of a larger tensor, so many numbers are read at even steps.
MOST_NUMBERS = 2**22
MOST_PARTS = 200_000
# A wrong gradient or update shows only in a script's later steps.
SCRIPT_STEPS = 3


class _Record:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.parts: list[StoredPart] = []
        self.reading_calls = 0

    def add(self, output: object, path: str) -> None:
        found: list[Part] = []
        work = work_of(lambda: found.extend(islice(parts_of(output, path), MOST_PARTS)))
        self.reading_calls = self.reading_calls or work.calls
        self.parts += map(self._stored, found)
        keep_alive()

    def _stored(self, part: Part) -> StoredPart:
        path, value, optional = part
        if isinstance(value, str):
            return StoredPart(path, value.replace(roots.tree(), ""), optional)
        description, shape, numbers = _numbers(value)
        step = numbers.size // (MOST_NUMBERS + 1) + 1
        start = self._file.tell()
        self._file.write(numbers[::step].tobytes())
        place = start, self._file.tell(), shape, step
        return StoredPart(path, description, optional, numbers.dtype.str, *place)


def _numbers(value: Any) -> tuple[str, tuple[int, ...], np.ndarray]:
    """Returns a tensor's or a float's description, its shape, and its numbers in a row."""
    if isinstance(value, float | np.floating):
        return "float", (), np.array([value], float)
    shape, kind = tuple(value.shape), str(value.dtype).removeprefix("torch.")
    if isinstance(value, np.ndarray):
        numbers = value if value.dtype.kind in "biufc" else np.empty(0)
    elif value.is_meta:
        numbers = np.empty(0)
    else:
        tensor = value.detach().dequantize() if value.is_quantized else value.detach().to_dense()
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        numbers = (tensor.float() if is_narrow else tensor).numpy(force=True)
    return f"{kind}{list(shape)}", shape, numbers.reshape(-1)


def take(file: str) -> Outputs:
    """Writes down the first output after `setup`, or those of a script's first steps."""
    subject = current()
    seed_all(0)
    subject.set_up()
    with open(file, "wb") as numbers:
        record = _Record(numbers)
        if subject.script:
            for step in range(SCRIPT_STEPS):
                record.add(subject.call(), f"step {step + 1}'s output")
        else:
            record.add(subject.call(), "output")
    return Outputs(record.parts, record.reading_calls, {})


def take_on_new_inputs(file: str, calls: int) -> Outputs:
    """Writes down and checks several outputs in a row, since a stale one needs an earlier one."""
    subject = current()
    renew, faults, outputs = Renewal(subject), {}, list[object]()
    with open(file, "wb") as numbers:
        record = _Record(numbers)
        for name in (f"new input {number + 1}" for number in range(calls)):
            before, has_drawn = work_of(renew), renew.seeds.has_drawn
            work = work_of(lambda: outputs.append(subject.call()))
            record.add(outputs[-1], f"{name}'s output")
            faults[name] = _tried(lambda: subject.check(outputs[-1]))[1]
            del outputs[1:]
        record.add(outputs[0], "after later calls, new input 1's output")
    # A constructor runs in most `setup`s, and on other objects.
    called = {name for name in work.under_test if not name.endswith("__init__")}
    is_warmed = bool(called) and called <= before.under_test and not renew.own_way
    return Outputs(record.parts, record.reading_calls, faults, is_warmed, has_drawn)


def take_on_other_inputs(file: str) -> Outputs:
    """Runs the benchmark's checks of other inputs, and writes down what they return."""
    seed_all(0)
    found = {name: _tried(check) for name, check in other_inputs_of(current().benchmark)().items()}
    with open(file, "wb") as numbers:
        record = _Record(numbers)
        for name, (output, _) in found.items():
            record.add(output, f"with {name}, the result")
    return Outputs(record.parts, 0, {name: fault for name, (_, fault) in found.items()})


def _tried(check: Callable[[], object]) -> tuple[object, str]:
    """Returns a check's value, and why it failed, if it did."""

    def checked() -> object:
        try:
            return check()
        except AssertionError as error:
            raise WrongOutput(str(error) or "an assertion failed") from error

    keep_alive()
    reply = reply_of(checked)
    return reply.get("value"), reply.get("reason", "")
