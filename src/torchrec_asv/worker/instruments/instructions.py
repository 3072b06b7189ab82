"""Counting one call's instructions, in a worker that runs under Callgrind."""

import ctypes
import gc
import mmap
import os
import re
from pathlib import Path

from torchrec_asv.worker.cases.subject import current
from torchrec_asv.worker.runtime import linux

# Valgrind's x86-64 client request, which saves needing a C compiler: mov rax, rdi; xor edx, edx;
# four rotations of rdi that add up to none; xchg rbx, rbx; ret.
_CLIENT_REQUEST = bytes.fromhex("4889f8 31d2 48c1c703 48c1c70d 48c1c73d 48c1c733 4887db c3")
_CALLGRIND = ord("C") << 24 | ord("T") << 16
_DUMP, _ZERO, _START = _CALLGRIND, _CALLGRIND + 1, _CALLGRIND + 4
WARM_UP_CALLS = 3
COUNTED_CALLS = 3


def count(fresh: bool, dumps: str) -> list[float]:
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(_CLIENT_REQUEST)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    request = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
    dump, zero, start = ((ctypes.c_uint64 * 6)(code) for code in (_DUMP, _ZERO, _START))

    subject = current()
    linux.keep_freed_memory()
    gc.disable()
    subject.set_up()
    for call in range(-WARM_UP_CALLS, COUNTED_CALLS):
        if fresh:
            subject.set_up()
        if call == 0:
            request(start)
        request(zero)
        subject.call()
        if call >= 0:
            request(dump)
    files = [Path(f"{dumps}.{os.getpid()}.{number + 1}") for number in range(COUNTED_CALLS)]
    totals = [int(re.findall(rb"^totals: (\d+)", path.read_bytes(), re.M)[0]) for path in files]
    for path in files:
        path.unlink()
    return [min(totals)]
