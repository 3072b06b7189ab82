"""What `asv compare` makes of readings that have only a few pairs."""

import pytest
from helpers import asv
from site_fixtures import BUILD, Project

from torchrec_asv.compare.readings import to_reading
from torchrec_asv.core.records import Measurement, Side

# The side that starts second reads faster, which a couple cancels and asv takes for noise.
ORDER_EFFECT = 0.04


def mark_of(folder, pairs, change):
    project = Project(folder, length=2)
    line = project.line()
    for commit, level, count in zip(line.commits, (1, 1 + change), pairs, strict=True):
        ratios = [level * (1 + ORDER_EFFECT * (-1) ** pair) for pair in range(count)]
        measured = Measurement(head=Side(values=ratios), base=Side(values=[1]), ratios=ratios)
        line.store.save(commit, [(BUILD, to_reading(BUILD, measured, "", {"": 1e-4}, 1))])
    table = asv("compare", "HEAD~1", "HEAD", cwd=project.root).stdout
    (row,) = (row for row in table.splitlines() if BUILD.benchmark.name in row)
    return row[2]


@pytest.mark.parametrize(
    ("pairs", "change", "mark"),
    [((4, 4), 0.15, "+"), ((6, 6), 0.15, "+"), ((4, 8), -0.15, "-"), ((4, 4), 0.05, " ")],
)
def test_a_change_beyond_its_factor_is_marked_however_few_the_pairs(tmp_path, pairs, change, mark):
    assert mark_of(tmp_path, pairs, change) == mark
