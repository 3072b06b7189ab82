"""The pages that `explain` and `profile` write: one file each, with no network and no siblings."""

from collections.abc import Sequence

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.earning_text import earning_notes
from torchrec_asv.explain.explanation_text import (
    breakdown_notes,
    describe_verdict,
    explanations_of,
    impact_notes,
)
from torchrec_asv.explain.hot_spot_text import summary_of, tables_of
from torchrec_asv.explain.hot_spots import HotSpots
from torchrec_asv.site.templating import STATIC, render

ROWS_ON_A_PAGE = 40


def explanation_page(
    title: str, base_label: str, head_label: str, comparisons: Sequence[Comparison]
) -> str:
    return _standalone(
        "explain.html",
        title=title,
        base_label=base_label,
        head_label=head_label,
        comparisons=comparisons,
        describe_verdict=describe_verdict,
        explanations_of=explanations_of,
        notes=lambda item: [
            *earning_notes(item),
            *breakdown_notes(item.breakdown),
            *impact_notes(item.explanation.impacts if item.explanation else []),
        ],
    )


def profile_page(case: str, label: str, found: HotSpots) -> str:
    tables, summary = list(tables_of(found, ROWS_ON_A_PAGE)), summary_of(found)
    return _standalone(
        "profile.html", title=case, label=label, tree=found.tree, tables=tables, summary=summary
    )


def _standalone(template: str, **context: object) -> str:
    style = "\n".join((STATIC / name).read_text("utf-8") for name in ("base.css", "flame.css"))
    return render(template, style=style, script=(STATIC / "flame.js").read_text("utf-8"), **context)
