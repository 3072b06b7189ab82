"""Requests to GitHub's REST API: paging, rate limits, and errors that name their remedy."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from time import monotonic, sleep, time
from typing import Any, TypeVar

import httpx
import msgspec

from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError

T = TypeVar("T")

ATTEMPTS = 3
LONGEST_WAIT = 300
# GitHub asks for these: a second between writes, and a minute for a limit that names no time.
WRITE_PAUSE, UNNAMED_WAIT = 1, 60

_TRY_AGAIN = "Run the job again: it repeats nothing that is done."
_REMEDIES = {
    401: "Check GITHUB_TOKEN.",
    403: (
        "The token needs `{permission}`. If an earlier release wrote the workflows, delete "
        ".github/workflows/torchrec-asv-* and run `torchrec-asv init DIR --workflows`."
    ),
    404: "Check GITHUB_REPOSITORY, and that the token has `{permission}`.",
    410: "Turn on Issues in the repository's settings (a fork has them off), or pass --no-issues.",
}


class GitHubError(UserError):
    """A call failed. `status` is GitHub's answer, or 0 if it gave none or asked for a long wait."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Call:
    """A request for `path` in the repository. `doing` and `permission` word its errors."""

    method: str
    path: str
    doing: str
    permission: str


@dataclass
class Rest:
    api: str
    repository: str
    token: str = field(repr=False)
    _written_at: float = field(default=-WRITE_PAUSE, init=False, compare=False)

    def send(self, call: Call, kind: type[T], body: object = None) -> T:
        return self._decode(call, self._request(call, self._url(call), body), kind)

    def download(self, call: Call) -> bytes:
        """Downloads a file. httpx does not pass the token to another host on a redirect."""
        return self._request(call, self._url(call)).content

    def pages(self, call: Call, kind: type[T], **query: str) -> Iterator[T]:
        """Yields the pages of an answer, and asks for each only when it is needed."""
        url = str(httpx.URL(self._url(call), params=query | {"per_page": "100"}))
        while url:
            response = self._request(call, url)
            yield self._decode(call, response, kind)
            url = response.links.get("next", {}).get("url", "")

    def _url(self, call: Call) -> str:
        return f"{self.api}/repos/{self.repository}/{call.path}".removesuffix("/")

    def _request(self, call: Call, url: str, body: Any = None) -> httpx.Response:
        """Sends a request, and tries it again after a fault or a rate limit.

        Only a rate limit repeats a POST, since one that failed otherwise may have worked.
        """
        for attempt in range(ATTEMPTS):
            is_last = attempt == ATTEMPTS - 1
            may_repeat = call.method != "POST" and not is_last
            try:
                response = self._request_once(call.method, url, body)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                if not may_repeat:
                    raise self._error(call, f"{error} ({self.api}). {_TRY_AGAIN}") from None
                sleep(2**attempt)
                continue
            if (wait := _rate_limit_wait(response, attempt)) is not None:
                if is_last or wait > LONGEST_WAIT:
                    limit = f"GitHub's rate limit lasts for another {wait:,.0f} s."
                    raise self._error(call, f"{limit} {_TRY_AGAIN}")
                say(f"Waiting {wait:.0f} s for GitHub's rate limit.")
                sleep(wait)
            elif response.is_server_error and may_repeat:
                sleep(2**attempt)
            else:
                break
        if not response.is_success:
            status = response.status_code
            remedy = _REMEDIES.get(status, _TRY_AGAIN).format(permission=call.permission)
            answer = f"GitHub answered {status} ({_message(response)})."
            raise self._error(call, f"{answer} {remedy}", status)
        return response

    def _request_once(self, method: str, url: str, body: Any) -> httpx.Response:
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        if method != "GET":
            sleep(max(0, self._written_at + WRITE_PAUSE - monotonic()))
            self._written_at = monotonic()
        return _client().request(method, url, json=body, headers=headers)

    def _decode(self, call: Call, response: httpx.Response, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(response.content, type=kind)
        except msgspec.DecodeError as error:
            remedy = f"Check that {self.api} is GitHub's API."
            raise self._error(call, f"its answer cannot be read ({error}). {remedy}") from None

    def _error(self, call: Call, why: str, status: int = 0) -> GitHubError:
        return GitHubError(f"Could not {call.doing} in {self.repository}: {why}", status)


@cache
def _client() -> httpx.Client:
    return httpx.Client(timeout=30, follow_redirects=True)


def _rate_limit_wait(response: httpx.Response, attempt: int) -> float | None:
    """Returns the seconds that GitHub asks us to wait, or None if the answer is no rate limit."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return int(seconds)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(0, int(reset) - time()) + 1
    is_limit = response.status_code == 429 or "rate limit" in _message(response)
    return float(UNNAMED_WAIT * 2**attempt) if is_limit else None


class _Complaint(msgspec.Struct):
    message: str


def _message(response: httpx.Response) -> str:
    try:
        return msgspec.json.decode(response.content, type=_Complaint).message[:200]
    except msgspec.DecodeError:
        return response.reason_phrase
