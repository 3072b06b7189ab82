"""Records that an earlier release stored, as this release would have stored them."""

from torchrec_asv.core.records import Reading

# The first release had no `transient`, and said so only in these words.
_TRANSIENT_REASONS = ("gave no answer in", "ran out of memory", "was killed, most likely")


def migrated(reading: Reading) -> Reading:
    if reading.status != "ok" and reading.transient is None:
        reading.transient = any(words in reading.reason for words in _TRANSIENT_REASONS)
    return reading
