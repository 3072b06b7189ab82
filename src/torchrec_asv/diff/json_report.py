"""The result of `diff` as JSON, for a program."""

from typing import Any

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.plain_text import (
    print_json,
)
from torchrec_asv.diff.summary import Diff
from torchrec_asv.explain.explanation_text import explanations_of
from torchrec_asv.reach.reach_text import (
    reach_as_json,
)


def print_diff_json(diff: Diff) -> None:
    def describe(item: Comparison) -> dict[str, Any]:
        ratio, explanation = item.ratio, item.explanation
        return {
            "name": item.case.name,
            "metric": item.case.metric,
            "ratio": ratio and ratio.value,
            "low": ratio and ratio.low,
            "high": ratio and ratio.high,
            "verdict": item.verdict,
            "typical": item.breakdown and item.breakdown.typical,
            "why": item.breakdown.why if item.breakdown else [],
            "growth": item.breakdown.growth if item.breakdown else 0,
            "leak": item.leak,
            "regression": item.is_regression,
            "test": item.case.benchmark.test or None,
            "output_check": item.output,
            "new_inputs": item.new_inputs,
            "unit": item.case.benchmark.unit,
            "base": item.values and item.values[0],
            "head": item.values and item.values[1],
            "reason": item.reason,
            "debug": item.failure and item.failure.debug,
            "output": item.failure and item.failure.output,
            "accepted": next((entry.reason for entry in item.acceptances), None),
            "causes": [cause for found in explanations_of(item) for cause in found.causes],
            "unexplained": explanation and explanation.unexplained,
            "impacts": explanation.impacts if explanation else [],
            "counts": item.counts or (explanation.counts if explanation else {}),
            "count_changes": item.count_changes,
            "shares": diff.shares.get(item.case.name),
            "runs": [edit.name for edit in diff.runs.get(item.case.name, ())],
        }

    cases = list(map(describe, diff.comparisons))
    ends: dict[str, object] = {"base": diff.base, "head": diff.head, "threshold": diff.threshold}
    ends |= {"differences": diff.differences, "larger_sizes": diff.looks, "tests": diff.tests}
    found = {"cases": cases, "reach": reach_as_json(diff.reach), "left_out": diff.left_out}
    rest = {"unchanged": diff.unchanged, "checked": diff.checked, "variables": diff.variables}
    print_json({"outcome": diff.outcome, "partial": bool(diff.stopped_by), **ends, **found, **rest})
