"""The report that the job which measures a pull request hands to the job which may write.

The pull request's code has run beside its writer, so a reader checks every field.
"""

import io
import zipfile
import zlib
from typing import Annotated

import msgspec
from msgspec import Meta

from torchrec_asv.core.console import warn
from torchrec_asv.hosting.github import GitHub
from torchrec_asv.hosting.github_records import Run

ARTIFACT = "torchrec-asv-report"
REPORT_FILE = "report.json"
LARGEST_REPORT = 2**20
MOST_PATTERNS, LONGEST_PATTERN = 5, 300

CommitId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40,64}\Z")]
Pattern = Annotated[str, Meta(max_length=LONGEST_PATTERN)]


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """`merge` is pull request `number` merged into its base, and `status` is `diff`'s.

    `is_news` says whether there is more to tell than "all the same". `is_acceptable` says whether
    the label can make it pass. `patterns` select the worst regressions.
    """

    number: int
    merge: CommitId
    status: Annotated[int, Meta(ge=0, le=3)]
    is_news: bool
    is_acceptable: bool
    conclusion: str
    markdown: str
    patterns: Annotated[list[Pattern], Meta(max_length=MOST_PATTERNS)] = []


def fetch_report(github: GitHub, run: Run) -> Report | None:
    """Reads it from the run's artifact, in memory. None, if it is missing or malformed."""
    artifact = github.artifact(run, ARTIFACT) if run.conclusion == "success" else None
    if not artifact:
        return None
    try:
        if artifact.size_in_bytes > LARGEST_REPORT:
            raise ValueError(f"it has over {LARGEST_REPORT:,} bytes")
        with zipfile.ZipFile(io.BytesIO(github.zip_of(artifact))) as archive:
            if archive.getinfo(REPORT_FILE).compress_type > zipfile.ZIP_DEFLATED:
                raise ValueError("it is packed in a way that sets no bound on its size")
            with archive.open(REPORT_FILE) as file:
                return msgspec.json.decode(file.read(LARGEST_REPORT), type=Report)
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError),
        *(ValueError, msgspec.DecodeError),
    ) as error:
        warn(f"The report of {run.html_url} cannot be used: {str(error)[:200]}.")
        return None
