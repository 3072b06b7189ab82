"""Each case's noise on this kind of machine, as the earlier runs have shown it."""

import msgspec

from torchrec_asv.compare.noise import MODEL, Noise, remembered
from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.cache_folder import cache_dir, digest, exclusive
from torchrec_asv.core.records import Case


class NoiseMemory:
    """Keeps each case's noise in the cache, from one command to the next.

    `setting` names the machine and whatever else decides the noise. With none, nothing is written.
    Of two commands that run at once, the last to write stands.
    """

    def __init__(self, *setting: object) -> None:
        self._path = cache_dir("noise") / f"{digest(setting)}.json" if setting else None
        self._known: dict[str, Noise] = {}
        if self._path and self._path.exists():
            try:
                self._known = msgspec.json.decode(self._path.read_bytes(), type=dict[str, Noise])
            except msgspec.DecodeError:
                self._path.unlink(missing_ok=True)

    def of(self, case: Case) -> Noise:
        return self._known.get(_key(case), MODEL.unknown)

    def learn(self, case: Case, noise: Noise) -> None:
        self._known[_key(case)] = remembered(noise)
        if self._path:
            with exclusive(self._path.parent):
                write_atomically(self._path, msgspec.json.encode(self._known))


def _key(case: Case) -> str:
    return f"{case.name} {case.benchmark.version}"
