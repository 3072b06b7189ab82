"""One line from the readings of several processor models."""

import math
import random

import pytest
from fakes import EPOCH, TIMED, commit, reading
from msgspec.structs import replace

from torchrec_asv.core.finding_records import Span
from torchrec_asv.core.records import Machine
from torchrec_asv.results.joined import join_lines
from torchrec_asv.results.series import History, Line, Series


def series(model, values, swept=(), epoch=EPOCH):
    made = Series(TIMED, Line(Machine(model, model, "x86_64"), epoch))
    made.add({position: reading(TIMED, value) for position, value in values.items()})
    made.spans = [Span(TIMED.name, "v1", 0.03, commit(a).id, commit(b).id) for a, b in swept]
    return made


def join(*lines):
    return join_lines(History([commit(n) for n in range(401)], list(lines)), lines)


def values(line):
    return {position: round(point.value, 6) for position, point in line.points.items()}


def switches(line):
    return [(s.position, s.after.machine.name, s.is_linked) for s in line.switches]


def test_one_model_is_its_own_line_and_epochs_stay_apart():
    later = replace(EPOCH, name="later")
    first, second = join(series("A", {0: 1, 1: None, 2: 3}), series("A", {2: 9}, epoch=later))
    assert (values(first), switches(first), values(second)) == ({0: 1, 2: 3}, [], {2: 9})


def test_each_step_is_that_of_the_model_that_swept_it_on_the_scale_of_the_latest():
    a = series("A", {0: 1, 1: 1, 2: 1.5, 3: 3}, swept=[(0, 1), (2, 3)])
    (line,) = join(a, series("B", {1: 10, 2: 20}, swept=[(1, 2)]))
    assert values(line) == {0: 0.75, 1: 0.75, 2: 1.5, 3: 3}
    assert switches(line) == [(2, "B", True), (3, "A", True)]
    assert [point.scale for point in line.points.values()] == pytest.approx([0.75, 0.75, 0.075, 1])


def test_models_that_share_no_commit_show_no_step():
    (line,) = join(series("A", {0: 1, 1: 1}), series("B", {2: 5, 3: 5}))
    assert (values(line), switches(line)) == ({0: 1, 1: 1, 2: 5, 3: 5}, [(2, "B", False)])


def test_two_machines_that_both_measure_everything_do_not_take_turns():
    (line,) = join(*(series(m, dict.fromkeys(range(5), v)) for m, v in (("A", 1), ("B", 2))))
    assert (set(values(line).values()), switches(line)) == ({1}, [])


def test_a_count_of_zero_joins_as_it_is():
    (line,) = join(series("A", {0: 0, 1: 0}), series("B", {1: 0, 2: 3}))
    assert values(line) == {0: 0, 1: 0, 2: 3}


def test_the_noise_of_many_links_does_not_add_up_to_a_drift():
    draw, read, swept = random.Random(1), {"A": {}, "B": {}}, {"A": [], "B": []}
    for night in range(200):
        model = "AB"[night % 2]
        swept[model].append((2 * night, 2 * night + 2))
        for at in range(2 * night, 2 * night + 3):
            read[model][at] = (1 + night % 2) * math.exp(draw.gauss(0, 0.002))
    (line,) = join(*(series(model, read[model], swept[model]) for model in "AB"))
    assert len(line.switches) == 199
    assert list(values(line).values()) == pytest.approx([2] * 401, rel=0.012)
