"""Choosing the instruction set of FBGEMM's CPU kernels."""

import re
from pathlib import Path

from torchrec_asv.core.errors import UserError, unknown_name

VARIABLE = "FBGEMM_ENABLE_INSTRUCTIONS"
_AVX2 = {"avx2"}
_AVX512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_VNNI = {*_AVX512, "avx512_vnni"}
# FBGEMM's own names, and the processor flags that each needs.
INSTRUCTION_SETS = {
    "avx2": _AVX2,
    "avx512": _AVX512,
    "avx512_256": _AVX512,
    "avx512_e1": _VNNI,
    "avx512_e1_256": _VNNI,
}


def processor_flags() -> set[str]:
    found = re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text("utf-8"), re.MULTILINE)
    return set(found[1].split()) if found else set()


def isa_environment(isa: str, flags: set[str]) -> dict[str, str]:
    """Returns the variable that selects an instruction set.

    FBGEMM silently ignores a set that is unknown or unsupported, so both are refused here.
    """
    if isa not in INSTRUCTION_SETS:
        raise unknown_name("instruction set", isa, INSTRUCTION_SETS)
    supported = [name for name, needed in INSTRUCTION_SETS.items() if needed <= flags]
    if isa not in supported:
        raise UserError(
            f"This processor lacks {isa}. Valid here: {', '.join(supported) or 'none'}."
        )
    return {VARIABLE: isa.upper()}
