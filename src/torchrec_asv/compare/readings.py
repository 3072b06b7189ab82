"""From a measurement to the reading that is stored."""

from collections.abc import Mapping
from dataclasses import astuple
from statistics import median

from torchrec_asv.compare.estimate import estimate, estimate_ratio, with_distance_error
from torchrec_asv.compare.noise import MODEL, Noise
from torchrec_asv.core.finding_records import Change, FollowUp
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Case, Measurement, Metric, Reading, Side

# `asv compare` would call 0 kB against 4 kB a regression.
MEMORY_FLOOR = 1_000_000
# The kernel counts resident pages in batches, so a peak can be off by this much.
MEMORY_SLACK = 2**17
INSTRUCTION_SLACK = 0.001


def value_of(metric: Metric, side: Side) -> Interval:
    """Returns a side's median with its range, for every metric but time."""
    middle = median(side.values)
    slack = {"memory": MEMORY_SLACK, "instructions": middle * INSTRUCTION_SLACK}.get(metric, 0)
    return Interval(middle, min(*side.values, middle - slack), max(*side.values, middle + slack))


def to_reading(
    case: Case,
    measured: Measurement,
    anchor: str,
    calibrations: Mapping[str, float],
    now: int,
    noise: Noise = MODEL.unknown,
) -> Reading:
    """Turns a measurement into the reading that is stored.

    A paired time is its ratio to the reference or the anchor, times that one's calibration.
    """
    head, base = measured.head, measured.base
    reading = Reading(
        benchmark=case.benchmark.name,
        params=case.params,
        version=case.benchmark.version,
        status=head.status,
        reason=head.reason,
        measured_at=now,
    )
    if head.status != "ok":
        reading.transient = head.transient
        return reading
    if case.metric != "time":
        interval = value_of(case.metric, head)
        reading.value, reading.low, reading.high = interval.value, interval.low, interval.high
        if len(head.values) > 1:
            reading.raw = head.values
            reading.samples = head.values if case.metric == "track" else []
        return reading
    reading.number, reading.fresh = measured.number, measured.fresh
    reading.samples = reading.raw = _rounded(head.values)
    reading.raw_wall = _rounded(head.wall)
    if base and measured.ratios:
        calibration = calibrations.get(anchor, median(base.values))  # A dry run stores none.
        reading.paired, reading.anchor, reading.calibration = True, anchor, calibration
        reading.reference_calibration = calibrations.get("") if anchor else None
        reading.samples = _rounded([ratio * calibration for ratio in measured.ratios])
        reading.raw_reference = _rounded(base.values)
        ends = [end * calibration for end in astuple(estimate_ratio(measured.ratios, noise=noise))]
    else:
        ends = list(astuple(estimate(reading.samples)))
        if base:
            reading.reason = f"unpaired, because the reference cannot run it: {base.reason}"
    reading.value, reading.low, reading.high = _rounded(ends)
    return reading


def interval_of(reading: Reading) -> Interval | None:
    if reading.value is None:
        return None
    low, high = (reading.value if end is None else end for end in (reading.low, reading.high))
    return Interval(reading.value, low, high)


def ratio_of(pairing: Change | FollowUp) -> Interval | None:
    ratio, low, high = pairing.ratio, pairing.low, pairing.high
    return Interval(ratio, low, high) if ratio and low and high else None


def ratio_between(before: Reading, after: Reading) -> Interval | None:
    """Returns `after` over `before`, or None where a value is missing, zero or negative."""
    old, new = interval_of(before), interval_of(after)
    if not (old and new and old.low > 0 and new.low > 0):
        return None
    if not (before.paired and after.paired):
        return new.over(old)
    links = () if before.anchor == after.anchor else (before.link, after.link)
    return with_distance_error(new.over(old), links)


def _rounded(values: list[float]) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
