"""The report that the job which measures a pull request hands to the job which may write.

It holds numbers and names. The pull request's code has run beside its writer, so the reader checks
the type of every field, and hosting/vetting.py checks the rest.
"""

import io
import json
import zipfile
import zlib
from importlib.metadata import version
from typing import Annotated

import msgspec
from msgspec import Meta

from torchrec_asv.core.console import warn
from torchrec_asv.diff.summary import Diff
from torchrec_asv.hosting.github import GitHub
from torchrec_asv.hosting.github_records import Run

ARTIFACT = "torchrec-asv-report"
REPORT_FILE = "report.json"
LARGEST_REPORT = 2**25
# In place of a pull request's number, which the event of a merge queue does not have.
IN_A_QUEUE = 0

CommitId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40,64}\Z")]


class Unusable(Exception):
    """A run gives no result. The message is a clause in our own words that says why."""


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """What was `found` of pull request `number`, by merging its `head` into `base`."""

    number: int
    base: CommitId
    head: CommitId
    found: Diff
    release: str = msgspec.field(default_factory=lambda: version("torchrec-asv"))


def encode_report(report: Report) -> bytes:
    """Writes a report as JSON. msgspec's own encoder would lose an infinite end of an interval."""
    return json.dumps(msgspec.to_builtins(report)).encode()


def fetch_report(github: GitHub, run: Run) -> Report:
    """Reads the report from the run's artifact, in memory."""
    artifact = github.artifact(run, ARTIFACT) if run.conclusion == "success" else None
    if not artifact:
        raise Unusable("the run left no report. It failed, was cancelled or has expired")
    try:
        if artifact.size_in_bytes > LARGEST_REPORT:
            raise ValueError(f"it has over {LARGEST_REPORT:,} bytes")
        with zipfile.ZipFile(io.BytesIO(github.zip_of(artifact))) as archive:
            if archive.getinfo(REPORT_FILE).compress_type > zipfile.ZIP_DEFLATED:
                raise ValueError("it is packed in a way that sets no bound on its size")
            with archive.open(REPORT_FILE) as file:
                report = msgspec.convert(json.loads(file.read(LARGEST_REPORT)), Report)
        if report.release != version("torchrec-asv"):
            raise ValueError("another release wrote it")
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError),
        *(ValueError, msgspec.ValidationError),
    ) as error:
        warn(f"The report of {run.html_url} cannot be used: {str(error)[:200]}.")
        raise Unusable(
            "the report is damaged, or another release of torchrec-asv wrote it"
        ) from None
    return report
