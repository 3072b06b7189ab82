"""A test of the repository as a case."""

import re
from collections.abc import Iterable

from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import HOOKED_COUNT_UNITS, Benchmark, Case
from torchrec_asv.worker.instruments.places import Place

# In percent. Small inputs exaggerate overhead: docs/tests.md has the figures behind it.
THRESHOLD = 20.0


def case_of_test(test: str, timed: Iterable[Place] = (), timeout: float | None = None) -> Case:
    """Makes the case of an id as pytest writes it. With no `timed` functions, it is timed whole."""
    file, *parts = test.removeprefix("./").split("::")
    if not file.endswith(".py") or file.startswith(("/", "..")):
        raise UserError(
            f"{test!r} is no test's id. Write it from the repository's top as pytest does, as in "
            "tests/test_model.py::TestStep::test_loss."
        )
    *owners, last = (re.sub(r"\W+", "_", p) for p in (file[:-3].rpartition("/")[2], *parts))
    name, places = ".".join(["tests", *owners, f"time_{last}"]), sorted(timed)
    benchmark = Benchmark(
        name=name,
        method=name,
        metric="time",
        unit="seconds",
        version=digest(file, parts, places),
        params=[],
        param_names=[],
        doc=f"The test `{test}`.",
        timeout=timeout,
        only_counts=list(HOOKED_COUNT_UNITS),
        threshold=THRESHOLD,
        runs_once=True,
        is_own=True,
        # The timers go into the files as they are imported.
        is_one_shot=bool(places),
        test="::".join([file, *parts]),
        timed=places,
    )
    return Case(benchmark, ())
