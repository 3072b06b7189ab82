"""The part of GitHub's REST API that the nightly cycle uses, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

REPOSITORY = "someone/torchrec"
TOKEN = "stand-in-token"
# Small, so that every test with a few issues turns pages.
PAGE_SIZE = 2


class StandIn(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.issues = []
        # The status with which to refuse a new issue, or to answer after opening it.
        self.refusal = self.failure_after_opening = None

    @property
    def environment(self):
        return {"GITHUB_API_URL": self.url, "GITHUB_REPOSITORY": REPOSITORY, "GITHUB_TOKEN": TOKEN}

    def add(self, **fields):
        number = len(self.issues) + 1
        issue = {
            "number": number,
            "html_url": f"{self.url}/{REPOSITORY}/issues/{number}",
            "state": "open",
            "body": None,
            "user": {"type": "Bot"},
            "author_association": "NONE",
        }
        self.issues.append(issue | fields)
        return self.issues[-1]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self._is_refused():
            return
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        state, page = query.get("state", "open"), int(query.get("page", 1))
        issues = [issue for issue in self.server.issues[::-1] if state in ("all", issue["state"])]
        link = f"{self.server.url}{address.path}?{urlencode(query | {'page': page + 1})}"
        has_more = len(issues) > page * PAGE_SIZE
        self._answer(200, issues[(page - 1) * PAGE_SIZE :][:PAGE_SIZE], has_more and link)

    def do_POST(self):
        fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self._is_refused(self.server.refusal):
            return
        if len(fields["title"]) > 256 or len(fields["body"]) > 65536:
            self._answer(422, {"message": "Validation Failed"})
        else:
            self._answer(self.server.failure_after_opening or 201, self.server.add(**fields))

    def log_message(self, *_):
        pass

    def _is_refused(self, status=None):
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            status = 401
        elif urlsplit(self.path).path != f"/repos/{REPOSITORY}/issues":
            status = 404
        if status:
            self._answer(status, {"message": "Refused"})
        return bool(status)

    def _answer(self, status, content, next_page=None):
        self.send_response(status)
        if next_page:
            self.send_header("Link", f'<{next_page}>; rel="next"')
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


@contextmanager
def github_stand_in():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
