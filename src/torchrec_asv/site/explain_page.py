"""The page that `torchrec-asv explain` writes: one file, with no network and no siblings."""

from collections.abc import Sequence

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.explain.explanation_text import (
    breakdown_notes,
    describe_verdict,
    explanations_of,
    impact_notes,
)
from torchrec_asv.site.templating import STATIC, render


def explanation_page(
    title: str, base_label: str, head_label: str, comparisons: Sequence[Comparison]
) -> str:
    return render(
        "explain.html",
        title=title,
        base_label=base_label,
        head_label=head_label,
        comparisons=comparisons,
        describe_verdict=describe_verdict,
        explanations_of=explanations_of,
        notes=lambda item: [*breakdown_notes(item.breakdown), *impact_notes(item.explanation)],
        style="\n".join((STATIC / name).read_text("utf-8") for name in ("base.css", "flame.css")),
        script=(STATIC / "flame.js").read_text("utf-8"),
    )
