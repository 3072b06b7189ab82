"""A case's name as the site displays it, and as `-b` selects it."""

import re
from collections.abc import Iterable, Sequence

from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import Benchmark, Case


def operation(case: Case) -> str:
    """Drops the name's prefix, since `time_forward` and `peakmem_forward` measure one operation."""
    return re.sub(r"(?<=\.)(time|peakmem|track)_(?=[^.]+$)", "", case.benchmark.method)


def parameters(case: Case) -> str:
    pairs = zip(case.benchmark.param_names, case.params, strict=False)
    return ", ".join(f"{name}={value}" for name, value in pairs)


def pattern_for(case: Case) -> str:
    """Returns a regular expression that selects this case alone or, for a count, its time."""
    return exact_pattern(case.name if case.decides else case.workload)


def exact_pattern(name: str) -> str:
    # A dot matches a quote too, and spares the shell's '"'"'.
    return "^" + re.escape(name).replace("\\ ", " ").replace("'", ".") + "$"


def compile_patterns(patterns: Iterable[str], cases: Sequence[Case]) -> list[re.Pattern[str]]:
    """Compiles patterns for asv's names. One that finds none is taken for a displayed name."""

    def translated(regex: re.Pattern[str]) -> re.Pattern[str]:
        if any(regex.search(case.name) for case in cases):
            return regex
        shown = [case for case in cases if case.decides and regex.search(operation(case))]
        return re.compile("|".join(map(pattern_for, shown))) if shown else regex

    try:
        return [translated(re.compile(pattern)) for pattern in patterns]
    except re.error as error:
        raise UserError(f"-b {error.pattern!r} is not a regular expression: {error}") from None


def short_name(benchmark: Benchmark) -> str:
    """Returns the name without asv's prefix, since one row holds both time and memory."""
    return re.sub(r"(^|\.)(timeraw|time|peakmem)_([^.]+)$", r"\1\3", benchmark.name)
