"""Taking the counts that a GPU cluster would feel, by the line that makes them, in ranks too."""

import linecache
import os
from collections import Counter

from torchrec_asv.worker.cases.subject import current
from torchrec_asv.worker.instruments.count_table import COUNTS, CountName
from torchrec_asv.worker.instruments.reports import CountSite
from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.instrument import SETUP, Instrument, watching


def count(fresh: bool) -> list[CountSite]:
    """Returns what each line adds to the counts of the call that is timed."""
    subject = current()
    with watching(Tally, new_interpreters=bool(subject.attribute("all_cores"))) as tally:
        subject.set_up()
        if not fresh:
            subject.call()
        if subject.test:  # Each process counts while it is in one of the timed functions.
            tally.log.page = subject.test.timer.inside  # type: ignore[assignment]
        else:
            tally.phase = 1
        subject.call()  # What freeing its output does is a part of the call.
        tally.phase = SETUP
        return tally.report()


class Tally(Instrument[list[CountSite]]):
    """Sets the hooks that the table of counts names, and adds up what they log."""

    def enter(self) -> None:
        for hook in dict.fromkeys(count.hook for count in COUNTS.values() if count.hook):
            hook(self.log)

    def report(self) -> list[CountSite]:
        totals: Counter[tuple[CountName, str, str, int]] = Counter()
        for (name, amount, file, function, line), times in self.log.rows():
            totals[name, file, function, line] += amount * times
        sites = []
        for (name, file, function, line), amount in sorted((+totals).items()):
            shown = roots.relative(file) or os.path.basename(file)
            text = linecache.getline(file, line).strip()
            sites.append(CountSite(name, amount, shown, function, line, text))
        return sites
