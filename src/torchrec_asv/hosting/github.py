"""The two calls of GitHub's REST API that the nightly cycle makes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import httpx
import msgspec

from torchrec_asv.core.errors import UserError

T = TypeVar("T")

_REMEDIES = {
    401: "Check GITHUB_TOKEN.",
    403: "The token needs `issues: write`. If a rate limit is the cause, the next run catches up.",
    404: "Check GITHUB_REPOSITORY, and that the token may read it.",
    410: "Turn on Issues in the repository's settings (a fork has them off), or pass --no-issues.",
}
_TRY_AGAIN = "The next run tries again."


class _User(msgspec.Struct):
    type: str = ""


class Issue(msgspec.Struct):
    number: int
    html_url: str
    body: str | None = None
    user: _User | None = None
    author_association: str = ""
    pull_request: dict[str, Any] | None = None

    @property
    def is_trusted(self) -> bool:
        """Anyone can open an issue, and a stranger's must not silence a regression."""
        is_app = self.user is not None and self.user.type == "Bot"
        return is_app or self.author_association in ("OWNER", "MEMBER", "COLLABORATOR")


@dataclass(frozen=True)
class GitHub:
    api: str
    repository: str
    token: str = field(repr=False)

    @classmethod
    def take_from_environment(cls) -> Self | None:
        """The token is removed, so that no measured process inherits it."""
        token = os.environ.pop("GITHUB_TOKEN", "").strip()
        repository = os.environ.get("GITHUB_REPOSITORY")
        api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
        return cls(api.rstrip("/"), repository, token) if token and repository else None

    def issues(self) -> Iterator[Issue]:
        """Open and closed. Not through search, whose index lags behind."""
        url = f"{self._issues_url}?state=all&per_page=100"
        while url:
            page, url = self._request("GET", url, list[Issue])
            yield from (issue for issue in page if issue.pull_request is None)

    def open_issue(self, title: str, body: str) -> Issue:
        """Never retried: a request that timed out may have opened one."""
        return self._request("POST", self._issues_url, Issue, {"title": title, "body": body})[0]

    @property
    def _issues_url(self) -> str:
        return f"{self.api}/repos/{self.repository}/issues"

    def _request(self, method: str, url: str, kind: type[T], body: object = None) -> tuple[T, str]:
        """The answer, and the address of its next page."""
        headers = {"Authorization": f"Bearer {self.token}", "Accept": "application/vnd.github+json"}
        doing = (
            f"{'list the issues of' if method == 'GET' else 'open an issue in'} {self.repository}"
        )
        try:
            response = httpx.request(
                method, url, json=body, headers=headers, timeout=30, follow_redirects=True
            ).raise_for_status()
            content = msgspec.json.decode(response.content, type=kind)
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            remedy = _REMEDIES.get(status, _TRY_AGAIN)
            raise UserError(f"Could not {doing}: GitHub answered {status}. {remedy}") from None
        except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError) as error:
            raise UserError(f"Could not {doing} at {self.api}: {error}. {_TRY_AGAIN}") from None
        return content, response.links.get("next", {}).get("url", "")
