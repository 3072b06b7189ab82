"""What is read of GitHub's answers, under the names that they have there."""

from datetime import datetime
from typing import Any

from msgspec import Struct


class User(Struct):
    login: str = ""
    type: str = ""


class Label(Struct):
    name: str


class Post(Struct, kw_only=True):
    """A comment, or the opening text of an issue."""

    id: int
    html_url: str
    body: str | None = None
    user: User | None = None
    author_association: str = ""

    @property
    def is_trusted(self) -> bool:
        """Tells whether an app or a member posted it. A stranger's copy must not pass for ours."""
        is_app = self.user is not None and self.user.type == "Bot"
        return is_app or self.author_association in ("OWNER", "MEMBER", "COLLABORATOR")


class Issue(Post, kw_only=True):
    number: int
    state_reason: str | None = None
    pull_request: dict[str, Any] | None = None


class Event(Struct):
    event: str
    created_at: datetime
    actor: User | None = None
    label: Label | None = None
    commit_id: str | None = None


class Repo(Struct):
    id: int


class Branch(Struct):
    """One end of a pull request. `label` is OWNER:BRANCH. `repo` is None once a fork is deleted."""

    ref: str
    sha: str
    label: str | None = None
    repo: Repo | None = None


class PullRequest(Struct):
    number: int
    head: Branch
    base: Branch
    labels: list[Label]
    merged_at: datetime | None = None
    closed_at: datetime | None = None


class Run(Struct):
    """A run of a workflow. For a pull request, `head_sha` is its head when the event came."""

    id: int
    html_url: str
    head_sha: str
    created_at: datetime
    status: str | None = None
    conclusion: str | None = None
    head_repository: Repo | None = None
    head_branch: str | None = None
    actor: User | None = None
    event: str = ""
    path: str = ""

    @property
    def workflow(self) -> str:
        return self.path.partition("@")[0].rpartition("/")[2]


class Runs(Struct):
    workflow_runs: list[Run]


class Artifact(Struct):
    id: int
    size_in_bytes: int
    expired: bool


class Artifacts(Struct):
    artifacts: list[Artifact]


class Access(Struct):
    permission: str


class Visibility(Struct):
    private: bool


class ChangedFile(Struct):
    filename: str
    previous_filename: str | None = None


class Compared(Struct):
    behind_by: int


class Content(Struct):
    """A file, in base64."""

    content: str


class CheckOutput(Struct):
    title: str | None
    summary: str | None


class CheckRun(Struct):
    """A line among a commit's checks. With a conclusion, it is complete."""

    name: str
    head_sha: str
    conclusion: str | None
    output: CheckOutput


class CheckRuns(Struct):
    check_runs: list[CheckRun]


class Pages(Struct):
    public: bool = True
    build_type: str | None = None
    html_url: str = ""


class Deployment(Struct):
    id: int


class DeploymentStatus(Struct):
    state: str
    log_url: str | None = None
