"""Adding up each function's calls and operators, in this process and in its forks.

The sums lie in shared memory, so a rank can be killed at any moment. They do not depend on the
order in which ranks and threads take their turns.
"""

import ctypes
import mmap
import os
import sys
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchrec_asv.worker.instruments.places import OUTSIDE, Enter, Place, place_in_tree

# Two functions that share a row only look like one.
ROWS = 2**14
# Each fork adds to a bank of its own, or one rank would now and then undo what another added.
BANKS = 8
CALLS, OPERATORS, FORM, DATA, NANOSECONDS = COLUMNS = range(5)
# A bank ends with a row that only holds the peak.
_PEAK = ROWS * len(COLUMNS)
_BANK = _PEAK + len(COLUMNS)
# Ids and lengths steer a kernel, so much of them is read. Of other numbers, a sample will do.
MOST_ID_BYTES, MOST_OTHER_BYTES = 2**15, 2**9
_PLAIN_TENSORS = torch.Tensor, torch.nn.Parameter
_SCALARS = int, float, bool, torch.dtype, torch.memory_format


class Ledger:
    """Keeps a page of sums for each of the `phases`. Operators count only in a main thread."""

    def __init__(self, phases: tuple[int, ...]) -> None:
        size = 8 * BANKS * _BANK
        self._pages = {phase: memoryview(mmap.mmap(-1, size)).cast("Q") for phase in phases}
        self._page: memoryview | None = None
        self._mode: TorchDispatchMode | None = None
        self._row_of_code: dict[object, int | None] = {}
        self._live_bytes = self._bank = self._forks = 0
        os.register_at_fork(before=self._count_fork, after_in_child=self._take_bank)

    def _count_fork(self) -> None:
        self._forks += 1

    def _take_bank(self) -> None:
        self._bank = self._forks % BANKS * _BANK

    def counting(self, phase: int, place: Place, then: Enter | None) -> Enter | None:
        """Gives what the trace is to do each time that the function is entered."""
        if (page := self._pages.get(phase)) is None:
            return then
        cell = _row(place) + CALLS

        def count(frame: FrameType) -> Any:
            page[self._bank + cell] += 1
            return then and then(frame)

        return count

    def follow(self, phase: int) -> None:
        """Watches this process's operators if the phase has a page, and else lets them be."""
        if threading.current_thread() is not threading.main_thread():
            return
        self._page = self._pages.get(phase)
        if self._page is not None and not self._mode:
            self._mode = _Watching(self._run).__enter__()
        elif self._page is None and self._mode:
            mode, self._mode = self._mode, None
            mode.__exit__(None, None, None)

    def sums(self, place: Place, *phases: int) -> list[int]:
        row, pages = _row(place), [self._pages[phase] for phase in phases]
        return [sum(sum(page[row + at :: _BANK]) for page in pages) for at in COLUMNS]

    def peak_bytes(self, *phases: int) -> int:
        """Gives the most that the tensors of the watched operators held at once, over all forks."""
        return max(sum(self._pages[phase][_PEAK::_BANK]) for phase in phases)

    def are_alike(self, phase: int, other: int) -> bool:
        """Compares two phases' work. The peak is left out, since a first output may be alive."""
        one, two = self._pages[phase], self._pages[other]
        starts = (bank * _BANK + at for bank in range(BANKS) for at in (CALLS, FORM, DATA))
        columns = (slice(start, start + _PEAK, len(COLUMNS)) for start in starts)
        return all(one[column] == two[column] for column in columns)

    def _run(self, operator: Any, given: Any, named: Any) -> Any:
        if (page := self._page) is None or not isinstance(operator, torch._ops.OpOverload):
            return operator(*given, **named)
        inputs = list(_leaves([*given, *named.values()]))
        is_view = operator.is_view or operator.__name__.startswith("set_")
        sizes = {} if is_view else {id(item): item.nbytes() for item in _storages(inputs)}
        started = time.perf_counter_ns()
        output = operator(*given, **named)
        if "empty" in operator.__name__ and _is_plain(output) and output.is_cpu:
            output.zero_()  # What lay in that memory would pass for other values.
        nanoseconds, data = time.perf_counter_ns() - started, 0
        form: list[object] = [operator.__name__]
        # A view reads nothing, and a collective may still be filling its buffer.
        reads = not is_view and "c10d" not in operator.namespace
        # The inputs are read afterwards, since one that was only a buffer held anything before.
        for value in inputs:
            if isinstance(value, _SCALARS):
                form.append(value)
            elif _is_plain(value):
                form.append((value.dtype, value.shape, value.stride()))
                data += _checksum(value) if reads else 0
        row, shape = self._bank + self._innermost_row(), zlib.crc32(repr(form).encode())
        page[row + OPERATORS] += 1
        page[row + FORM] += shape
        page[row + DATA] += data
        page[row + NANOSECONDS] += nanoseconds
        if not is_view:
            # No schema tells what is new: a lookup writes to its weights and makes its output too.
            for key, storage in {id(item): item for item in _storages([output])}.items():
                if added := storage.nbytes() - sizes.get(key, 0):
                    self._hold(storage, added)
            page[self._bank + _PEAK] = max(page[self._bank + _PEAK], self._live_bytes)
        return output

    def _hold(self, storage: Any, size: int) -> None:
        self._live_bytes += size
        weakref.finalize(storage, self._release, size).atexit = False

    def _release(self, size: int) -> None:
        self._live_bytes -= size

    def _innermost_row(self) -> int:
        frame: FrameType | None = sys._getframe(1)
        while frame:
            if frame.f_code not in self._row_of_code:
                place = place_in_tree(frame.f_code)
                self._row_of_code[frame.f_code] = place and _row(place)
            if (row := self._row_of_code[frame.f_code]) is not None:
                return row
            frame = frame.f_back
        return _row(OUTSIDE)


class _Watching(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, run: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()
        self._run = run

    def __torch_dispatch__(self, operator: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        return self._run(operator, given, named or {})


def _row(place: Place) -> int:
    return zlib.crc32(repr(place).encode()) % ROWS * len(COLUMNS)


def _leaves(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _leaves(value)
        else:
            yield value


def _storages(values: Any) -> Iterator[Any]:
    """Gives the tensors' storages. torch keeps one object for each, so its id names it."""
    return (tensor.untyped_storage() for tensor in _leaves(values) if _is_plain(tensor))


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN_TENSORS and value.layout == torch.strided and not value.is_nested


def _checksum(tensor: Any) -> int:
    """Reads both ends of the tensor's memory, with no operator."""
    if not (tensor.is_cpu and tensor.is_contiguous() and tensor.data_ptr()):
        return 0
    most = MOST_OTHER_BYTES if tensor.is_floating_point() else MOST_ID_BYTES
    start, size = tensor.data_ptr(), min(tensor.nbytes, most)
    ends = {start, start + tensor.nbytes - size}
    return sum(zlib.crc32(ctypes.string_at(address, size)) for address in ends)
