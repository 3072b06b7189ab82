"""One run of `explain`: one round of pairing, the causes of each case, and their page."""

from collections.abc import Sequence
from pathlib import Path

from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.plain_text import print_line
from torchrec_asv.diff.configurations import differences, differences_in_words
from torchrec_asv.diff.sides import announce_sides, cases_to_pair, compare_all, describe
from torchrec_asv.explain.explanation_text import print_explained
from torchrec_asv.pool.targets import Target
from torchrec_asv.site.explain_page import explanation_page
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.workspace import Workspace


def run_explain(
    workspace: Workspace,
    sides: tuple[Target, Target],
    patterns: Sequence[str],
    top: int,
    output: Path,
) -> None:
    announce_sides(sides)
    with open_bench(workspace, sides) as bench:
        pair, cases = bench.pair(*sides), cases_to_pair(bench, sides, patterns)
        rule = Rule(workspace.threshold)
        comparisons = compare_all(pair, cases, rule, Policy.ONCE, checks_outputs=True)
        explainer = bench.explainer(*sides, workspace.threshold)
        explainer.explain([item for item in comparisons if item.values])
    print_explained(comparisons, top)
    if differing := list(differences(*sides)):
        print_line(differences_in_words(differing))
    if not any(item.explanation for item in comparisons):
        raise UserError(
            "Nothing to explain: a time or a peak of memory must have a value on both sides."
        )
    title = f"{sides[1].label} against {sides[0].label}"
    page = explanation_page(title, describe(sides[0]), describe(sides[1]), comparisons)
    write_atomically(output, page.encode())
    print_line(f"Flame graph: {output.resolve().as_uri()}")
