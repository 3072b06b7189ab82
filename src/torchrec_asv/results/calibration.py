"""Bringing readings that were calibrated apart onto one scale, where they would show a step."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from torchrec_asv.core.records import Calibration, Reading

Key = tuple[str, str, str]


def joined(standing: Iterable[Calibration], other: Iterable[Calibration]) -> list[Calibration]:
    """Joins two sets of calibrations, of which `standing` wins.

    An anchor that it lacks moves with the reference that it was linked to.
    """
    result, added = {item.key: item for item in standing}, list(other)
    factors = {
        item.key[:2]: result[item.key].seconds / item.seconds
        for item in added
        if not item.anchor and item.key in result
    }
    for item in added:
        seconds = item.seconds * factors.get(item.key[:2], 1)
        result.setdefault(item.key, replace(item, seconds=seconds))
    return list(result.values())


def used_by(readings: Iterable[Reading]) -> list[Calibration]:
    """Recovers the calibrations from readings. Where they disagree, the first stands."""
    scales = dict.fromkeys(
        (r.name, r.version, r.anchor, r.calibration, r.reference_calibration or r.calibration)
        for r in readings
    )
    result: list[Calibration] = []
    for name, version, anchor, seconds, reference in scales:
        if seconds and reference:
            ends = (
                Calibration(name, version, reference),
                Calibration(name, version, seconds, anchor),
            )
            result = joined(result, ends)
    return result


def rescaled(reading: Reading, seconds: Mapping[Key, float]) -> Reading:
    standing = seconds.get((reading.name, reading.version, reading.anchor))
    if not (standing and reading.calibration):
        return reading
    factor = standing / reading.calibration
    reference = seconds.get((reading.name, reading.version, ""))
    return replace(
        reading,
        value=reading.value and reading.value * factor,
        low=reading.low and reading.low * factor,
        high=reading.high and reading.high * factor,
        samples=[sample * factor for sample in reading.samples],
        calibration=standing,
        reference_calibration=reading.reference_calibration and reference,
    )
