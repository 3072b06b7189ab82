"""The calls that we make to GitHub, each with the permission that it needs."""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Self
from urllib.parse import quote

import msgspec

from torchrec_asv.core.errors import UserError
from torchrec_asv.hosting.github_records import (
    Access,
    Artifact,
    Artifacts,
    ChangedFile,
    CheckRun,
    CheckRuns,
    Compared,
    Content,
    Deployment,
    DeploymentStatus,
    Event,
    Issue,
    Label,
    Pages,
    Post,
    PullRequest,
    Run,
    Runs,
    Visibility,
)
from torchrec_asv.hosting.rest import Call, GitHubError, Rest

# GitHub's limits: the bytes of a check's summary, which a comment can hold too, and its title.
LONGEST_BODY, LONGEST_TITLE = 65_535, 255
MOST_LISTED_FILES = 3_000

_READ_PULLS, _WRITE_PULLS = "pull-requests: read", "pull-requests: write"
_WRITE_ISSUES, _READ_RUNS, _WRITE_CHECKS = "issues: write", "actions: read", "checks: write"
_READ_CONTENTS, _READ_DEPLOYMENTS = "contents: read", "deployments: read"


class GitHub(Rest):
    @classmethod
    def take_from_environment(cls) -> Self | None:
        """Reads the address and the token, which it removes so that no measured process has it."""
        token = os.environ.pop("GITHUB_TOKEN", "").strip()
        repository = os.environ.get("GITHUB_REPOSITORY")
        api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
        return cls(api.rstrip("/"), repository, token) if token and repository else None

    @classmethod
    def require_from_environment(cls) -> Self:
        if github := cls.take_from_environment():
            return github
        raise UserError("There is no way to reach GitHub. Set GITHUB_TOKEN and GITHUB_REPOSITORY.")

    def issues(self, state: str = "all") -> Iterator[Issue]:
        """Lists the issues directly, since the index of GitHub's search lags behind."""
        call = Call("GET", "issues", "list the issues", _WRITE_ISSUES)
        listed = chain.from_iterable(self.pages(call, list[Issue], state=state))
        return (issue for issue in listed if issue.pull_request is None)

    def open_issue(self, title: str, body: str) -> Issue:
        call = Call("POST", "issues", "open an issue", _WRITE_ISSUES)
        return self.send(call, Issue, {"title": title, "body": body})

    def close_issue(self, issue: Issue, is_fixed: bool) -> None:
        call = Call("PATCH", f"issues/{issue.number}", f"close #{issue.number}", _WRITE_ISSUES)
        reason = "completed" if is_fixed else "not_planned"
        self.send(call, Issue, {"state": "closed", "state_reason": reason})

    def find_comment(self, on: Issue | PullRequest, marker: str) -> Post | None:
        """Finds the oldest comment of ours that begins with the marker."""
        call = _comments_call("GET", on, "read the comments of")
        comments = chain.from_iterable(self.pages(call, list[Post]))
        return next(
            (c for c in comments if c.is_trusted and (c.body or "").startswith(marker)), None
        )

    def add_comment(self, on: Issue | PullRequest, body: str) -> Post:
        return self.send(_comments_call("POST", on, "comment on"), Post, {"body": body})

    def edit_comment(self, comment: Post, body: str) -> Post:
        call = Call("PATCH", f"issues/comments/{comment.id}", "edit the comment", _WRITE_PULLS)
        return self.send(call, Post, {"body": body})

    def pull_requests_from(self, head: str) -> list[PullRequest]:
        """Lists the open pull requests from OWNER:BRANCH."""
        call = Call("GET", "pulls", "list the pull requests", _READ_PULLS)
        listed = chain.from_iterable(self.pages(call, list[PullRequest], head=head))
        return [pull for pull in listed if (pull.head.label or "").lower() == head.lower()]

    def pull_request_that_merged(self, commit: str) -> PullRequest | None:
        doing = f"find the pull request of {commit[:8]}"
        call = Call("GET", f"commits/{commit}/pulls", doing, _READ_PULLS)
        # GitHub does not know a commit of a history that lies in another repository.
        with _ignoring(422):
            listed = chain.from_iterable(self.pages(call, list[PullRequest]))
            return next((pull for pull in listed if pull.merged_at), None)
        return None

    def pull_request(self, number: int) -> PullRequest | None:
        with _ignoring(404):
            call = Call("GET", f"pulls/{number}", f"read #{number}", _READ_PULLS)
            return self.send(call, PullRequest)
        return None

    def changed_files(self, pull: PullRequest) -> list[ChangedFile]:
        doing = f"list the files of #{pull.number}"
        call = Call("GET", f"pulls/{pull.number}/files", doing, _READ_PULLS)
        return list(chain.from_iterable(self.pages(call, list[ChangedFile])))

    def is_on_branch(self, commit: str, branch: str) -> bool:
        # The branch's whole name keeps a tag from standing in for it.
        path = f"compare/{commit}...{quote(f'refs/heads/{branch}')}"
        call = Call("GET", path, f"look for {commit[:8]} on {branch}", _READ_CONTENTS)
        with _ignoring(404):
            return not next(self.pages(call, Compared)).behind_by
        return False

    def file_at(self, commit: str, path: str) -> bytes:
        """Returns a file's content at a commit, which is empty if there is no such file."""
        call = Call("GET", f"contents/{quote(path)}?ref={commit}", f"read {path}", _READ_CONTENTS)
        with _ignoring(404):
            return base64.b64decode(self.send(call, Content).content)
        return b""

    def events(self, pull: PullRequest) -> Iterator[Event]:
        doing = f"read the events of #{pull.number}"
        call = Call("GET", f"issues/{pull.number}/events", doing, _READ_PULLS)
        return chain.from_iterable(self.pages(call, list[Event]))

    def may_write(self, login: str) -> bool:
        path = f"collaborators/{quote(login, safe='')}/permission"
        with _ignoring(404):
            access = self.send(Call("GET", path, "look up a role", _READ_CONTENTS), Access)
            return access.permission in ("admin", "write")
        return False

    def offer_label(self, name: str, description: str) -> None:
        """Adds a label to the repository, unless it is there."""
        fields = {"name": name, "description": description, "color": "fbca04"}
        with _ignoring(422):
            self.send(Call("POST", "labels", "create the label", _WRITE_PULLS), Label, fields)

    def remove_label(self, pull: PullRequest, name: str) -> None:
        path = f"issues/{pull.number}/labels/{quote(name, safe='')}"
        with _ignoring(404):
            self.send(Call("DELETE", path, "remove the label", _WRITE_PULLS), list[Label])

    def runs(
        self, workflow: str, pull: PullRequest, named: Run | None, **filters: str
    ) -> list[Run]:
        """Lists a workflow's runs for the pull request's branch, oldest first, but no skipped one.

        GitHub's list lags behind its events, so the run that one has `named` is added.
        Forks may share a branch's name, so the runs of other repositories are left out.
        """
        doing = f"list the runs of {workflow}"
        call = Call("GET", f"actions/workflows/{workflow}/runs", doing, _READ_RUNS)
        pages = self.pages(call, Runs, event="pull_request", branch=pull.head.ref, **filters)
        runs = {run.id: run for page in pages for run in page.workflow_runs}
        if named and (named.workflow, named.head_branch) == (workflow, pull.head.ref):
            runs[named.id] = named
        own = (run for run in runs.values() if pull.head.repo in (None, run.head_repository))
        ran = (run for run in own if run.conclusion != "skipped")
        return sorted(ran, key=lambda run: (run.created_at, run.id))

    def artifact(self, run: Run, name: str) -> Artifact | None:
        call = Call("GET", f"actions/runs/{run.id}/artifacts", "list the artifacts", _READ_RUNS)
        listed = (
            item for page in self.pages(call, Artifacts, name=name) for item in page.artifacts
        )
        return max((item for item in listed if not item.expired), key=lambda a: a.id, default=None)

    def zip_of(self, artifact: Artifact) -> bytes:
        path = f"actions/artifacts/{artifact.id}/zip"
        return self.download(Call("GET", path, "download the report", _READ_RUNS))

    def run(self, id_: int) -> Run | None:
        """Returns a run, unless it was deleted."""
        with _ignoring(404):
            return self.send(Call("GET", f"actions/runs/{id_}", "look up a run", _READ_RUNS), Run)
        return None

    def set_check(self, check: CheckRun) -> None:
        """Adds a check run, unless the latest one is the same.

        A workflow may not edit the check of an earlier run.
        """
        call = Call("GET", f"commits/{check.head_sha}/check-runs", "read the checks", _WRITE_CHECKS)
        pages = self.pages(call, CheckRuns, check_name=check.name, filter="latest")
        if [old for page in pages for old in page.check_runs] != [check]:
            call = Call("POST", "check-runs", "set the check", _WRITE_CHECKS)
            self.send(call, CheckRun, msgspec.to_builtins(check))

    def is_private(self) -> bool:
        return self.send(Call("GET", "", "read the visibility", _READ_CONTENTS), Visibility).private

    def pages_site(self) -> Pages | None:
        with _ignoring(404):
            return self.send(Call("GET", "pages", "look up Pages", "pages: read"), Pages)
        return None

    def last_pages_deployment(self) -> DeploymentStatus | None:
        """Returns the status of the newest deployment to Pages that succeeded."""
        call = Call("GET", "deployments", "list the deployments", _READ_DEPLOYMENTS)
        listed = self.pages(call, list[Deployment], environment="github-pages")
        for deployment in sorted(chain.from_iterable(listed), key=lambda d: d.id, reverse=True):
            path = f"deployments/{deployment.id}/statuses"
            call = Call("GET", path, "read a deployment", _READ_DEPLOYMENTS)
            for status in chain.from_iterable(self.pages(call, list[DeploymentStatus])):
                if status.state == "success":
                    return status
        return None


def _comments_call(method: str, on: Issue | PullRequest, doing: str) -> Call:
    permission = _WRITE_ISSUES if isinstance(on, Issue) else _WRITE_PULLS
    return Call(method, f"issues/{on.number}/comments", f"{doing} #{on.number}", permission)


@contextmanager
def _ignoring(status: int) -> Iterator[None]:
    try:
        yield
    except GitHubError as error:
        if error.status != status:
            raise
