"""Giving a case inputs that it has not seen: new objects with new values, for every call."""

import sys
from collections.abc import Collection

from torchrec_asv.worker.cases.parts import read_all
from torchrec_asv.worker.cases.seeds import ShiftedSeeds
from torchrec_asv.worker.cases.subject import Subject, current
from torchrec_asv.worker.runtime.imports import SUITE_PACKAGE


class Renewal:
    """Renews a case's inputs with its `setup_new_inputs`, or else with another `setup`."""

    def __init__(self, subject: Subject) -> None:
        self._arguments, self._set_up = subject.arguments, subject.set_up
        self.own_way = subject.attribute("setup_new_inputs")
        # A module that lasts must be built with the seeds that its check expects.
        subject.set_up()
        self.seeds = ShiftedSeeds()

    def __call__(self) -> None:
        self.seeds.advance()
        if inputs := sys.modules.get(f"{SUITE_PACKAGE}._inputs"):
            getattr(inputs, "forget_inputs", int)()
        if self.own_way:
            self.own_way(*self._arguments)
        else:
            self._set_up()


def from_now_on(ready: Collection[str] | None) -> None:
    """Has each later `setup` renew the inputs.

    With `ready`, each call also reads its output, and asks for the cached figures of these names.
    """
    subject = current()
    call = subject.call
    subject.set_up = Renewal(subject)  # type: ignore[method-assign]
    if ready is not None:
        subject.call = lambda: read_all(call(), ready)
