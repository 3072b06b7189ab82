"""What a kernel's benchmark says of its own work, for the rates and the error in `measure`."""

from torchrec_asv.worker.cases.subject import current


def of_one_call() -> dict[str, float]:
    """Returns any of flops, bytes and mse that the benchmark's `work` method gives."""
    subject = current()
    if not (describe := subject.attribute("work")):
        return {}
    subject.set_up()
    figures = describe(subject.call(), *subject.arguments)
    return {name: float(value) for name, value in figures.items()}
