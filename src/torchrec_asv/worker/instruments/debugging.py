"""One run of a case in the foreground, from the import of its target to the output's check."""

import pdb
from contextlib import ExitStack

from torchrec_asv.worker.cases.subject import Subject
from torchrec_asv.worker.instruments.stopwatch import Stopwatch
from torchrec_asv.worker.runtime.arguments import Loading, Naming
from torchrec_asv.worker.runtime.failures import Described, WrongOutput, describe_failure
from torchrec_asv.worker.runtime.loading import load_target


def run(loading: Loading, naming: Naming, with_pdb: bool) -> tuple[str, bool]:
    """Runs the case. Returns what a `track_` benchmark gave, and whether there was a check."""
    with ExitStack() as cleanup:
        try:
            load_target(loading)
            subject = Subject(**naming)
            cleanup.callback(subject.close)
            subject.set_up()
            output = subject.call_here()
            if subject.is_raw:
                Stopwatch(subject).time_apart(subject)
            is_checked = subject.check(output)
            subject.close()
            return f"{output!r:.200}" if subject.kind == "track" else "", is_checked
        except (Exception, SystemExit) as error:
            failure = describe_failure(error)
            if with_pdb and failure["status"] != "skipped":
                cause = isinstance(error, WrongOutput) and error.__cause__
                pdb.post_mortem((cause or error).__traceback__)
            raise Described(failure) from None
