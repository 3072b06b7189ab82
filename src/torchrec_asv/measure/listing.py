"""The cases that `measure` can run, and what each takes."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import msgspec

from torchrec_asv.core.case_names import short_name
from torchrec_asv.core.parameters import choices_for, option_for, plain_value
from torchrec_asv.core.records import Benchmark

WIDTH = 100
# Keeps an option and its value on one line.
_GLUE = "\N{NO-BREAK SPACE}"


def render_listing(benchmarks: Sequence[Benchmark]) -> str:
    """Lists the benchmarks. Operations of one class that take the same values share an entry."""
    entries: dict[tuple[str, ...], list[Benchmark]] = {}
    for benchmark in benchmarks:
        owner = benchmark.name.rpartition(".")[0]
        entries.setdefault((owner, benchmark.tier, *_options(benchmark)), []).append(benchmark)
    blocks = []
    for (owner, tier, *options), members in entries.items():
        docs = [member.doc.split("\n\n")[0] for member in members]
        operations = ", ".join(short_name(member).rpartition(".")[2] for member in members)
        lines = [max(docs, key=docs.count), f"Operations: {operations}", *options]
        wrapped = (
            fill(line, WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
            for line in filter(None, lines)
        )
        blocks.append("\n".join([f"{owner} ({tier})", *wrapped]).replace(_GLUE, " "))
    return "\n\n".join(blocks) + "\n"


def render_listing_json(benchmarks: Sequence[Benchmark]) -> str:
    entries = [
        {
            "case": short_name(benchmark),
            "benchmark": benchmark.name,
            "tier": benchmark.tier,
            "doc": benchmark.doc,
            "params": _parameters(benchmark),
        }
        for benchmark in benchmarks
    ]
    return msgspec.json.format(msgspec.json.encode(entries)).decode() + "\n"


def _parameters(benchmark: Benchmark) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "option": option_for(name),
            "default": list(map(plain_value, tracked)),
            "choices": list(map(plain_value, choices_for(benchmark, name) or [])) or None,
        }
        for name, tracked in zip(benchmark.param_names, benchmark.params, strict=True)
    }


def _options(benchmark: Benchmark) -> list[str]:
    defaults, choices = [], []
    for name, parameter in _parameters(benchmark).items():
        option = parameter["option"] + ("=" if " " in parameter["option"] else " ")
        defaults.append((option + ",".join(map(str, parameter["default"]))).replace(" ", _GLUE))
        if parameter["choices"]:
            choices.append(f"Valid {name}: {', '.join(map(str, parameter['choices']))}")
    return [f"Tracked at: {' '.join(defaults)}", *choices] if defaults else []
