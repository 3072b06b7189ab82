"""The part of GitHub's REST API that hosting uses, on loopback, with its limits and refusals."""

import base64
import io
import json
import re
import threading
import zipfile
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from torchrec_asv.hosting.github import GitHub

REPOSITORY = "someone/torchrec"
TOKEN = "stand-in-token"
# Small, so that every test with a few items turns pages.
PAGE_SIZE = 2
APP = {"login": "github-actions[bot]", "type": "Bot"}
MEASURING, LABELLING = "torchrec-asv-pull-request.yml", "torchrec-asv-label.yml"
LABEL = "slowdown accepted"
BASE, OWN_REPO = "c" * 40, {"id": 1}
_ROUTES = []


class Refusal(Exception):
    def __init__(self, status, message="Refused", headers=None):
        self.answer = status, {"message": message}, headers or {}


def route(method, path, scope):
    """`scope` is the permission that GitHub asks for. "either" is that of the issue's kind."""

    def register(function):
        _ROUTES.append((method, re.compile(path), scope, function))
        return function

    return register


class StandIn(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.issues, self.pulls, self.runs, self.labels = [], [], [], []
        self.comments, self.events, self.checks = (defaultdict(list) for _ in range(3))
        self.artifacts = {}
        # The commits of main and of other branches, and the text of each (commit, path).
        self.main, self.branches, self.files = [BASE], {}, {}
        self.is_private, self.pages, self.deployments = False, None, []
        self.roles = {"maintainer": "write", "triager": "read"}
        # As a job's `permissions`. None allows everything.
        self.permissions = None
        # Each is (method, a regex for the path, a Refusal), and is used once.
        self.refusals, self.failures_after_writing = [], []
        self.requests, self.tokens_at_storage = [], []
        self._ticks = count(1_800_000_000)

    @property
    def environment(self):
        return {"GITHUB_API_URL": self.url, "GITHUB_REPOSITORY": REPOSITORY, "GITHUB_TOKEN": TOKEN}

    def client(self, token=TOKEN):
        return GitHub(self.url, REPOSITORY, token)

    @property
    def writes(self):
        return [request for request in self.requests if not request.startswith("GET")]

    def now(self):
        return datetime.fromtimestamp(next(self._ticks), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def _post(self, **fields):
        id_ = next(self._ticks)
        usual = {"body": None, "user": APP, "author_association": "NONE"}
        return {"id": id_, "html_url": f"{self.url}/posts/{id_}"} | usual | fields

    def add(self, **fields):
        issue = self._post(number=len(self.issues) + 1, state="open", state_reason=None)
        self.issues.append(issue | fields)
        return self.issues[-1]

    def comment(self, number, body, **fields):
        self.comments[number].append(self._post(body=body, **fields))
        return self.comments[number][-1]

    def propose(self, sha, owner="contributor", branch="topic", onto="main"):
        """Opens a pull request from the owner's fork."""
        repo = {"id": sum(owner.encode())}
        head = {"label": f"{owner}:{branch}", "ref": branch, "sha": sha, "repo": repo}
        number = self.add(pull_request={})["number"]
        state = {"state": "open", "merged_at": None, "labels": [], "merged_commits": []}
        base = {"ref": onto, "sha": BASE, "repo": OWN_REPO}
        self.pulls.append({"number": number, "head": head, "base": base, "files": []} | state)
        return self.pulls[-1]

    def merge(self, pull, *commits):
        self.close(pull, "maintainer")
        pull |= {"merged_at": pull["closed_at"], "merged_commits": commits}

    def close(self, pull, by, commit=None):
        """`commit` is one whose message has closed it."""
        pull |= {"state": "closed", "closed_at": self.now()}
        actor = {"login": by, "type": "Bot" if by.endswith("[bot]") else "User"}
        event = {"event": "closed", "created_at": pull["closed_at"], "commit_id": commit}
        self.events[pull["number"]].append(event | {"actor": actor})

    def run(self, pull, workflow=MEASURING, report=None, actor="contributor", **fields):
        """A run for the pull request's present head. `report` is the content of report.json."""
        id_, head = next(self._ticks), pull["head"]
        run = {"id": id_, "html_url": f"{self.url}/runs/{id_}", "created_at": self.now()}
        run |= {"head_sha": head["sha"], "head_repository": head["repo"], "branch": head["ref"]}
        run |= {"workflow": workflow, "actor": {"login": actor}, "event": "pull_request"}
        run |= {"head_branch": head["ref"], "path": f".github/workflows/{workflow}"}
        self.runs.append(run | {"status": "completed", "conclusion": "success"} | fields)
        if report is not None:
            packed = io.BytesIO()
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("report.json", report)
            self.artifacts[id_] = packed.getvalue()
        return self.runs[-1]

    def deploy(self, workflow, state="success"):
        """A run of the workflow deploys to Pages."""
        run = self.run({"head": {"sha": BASE, "repo": OWN_REPO, "ref": "main"}}, workflow)
        log = f"{self.url}/{REPOSITORY}/actions/runs/{run['id']}/job/1"
        self.deployments.append({"state": state, "log_url": log})

    def set_label(self, pull, by="maintainer", name=LABEL, is_set=True, starts_run=True):
        pull["labels"] = [old for old in pull["labels"] if old["name"] != name]
        pull["labels"] += [{"name": name}] * is_set
        event = {"event": "labeled" if is_set else "unlabeled", "created_at": self.now()}
        self.events[pull["number"]].append(
            event | {"actor": {"login": by}, "label": {"name": name}}
        )
        if starts_run:
            conclusion = "success" if name.lower() == LABEL else "skipped"
            self.run(pull, LABELLING, actor=by, conclusion=conclusion)

    @route("GET", "issues", "issues")
    def list_issues(self, query):
        return [i for i in self.issues[::-1] if query.get("state", "open") in ("all", i["state"])]

    @route("POST", "issues", "issues")
    def create_issue(self, fields):
        _limit(fields["title"], 256)
        _limit(fields["body"], 65536)
        return self.add(**fields)

    @route("PATCH", r"issues/(\d+)", "issues")
    def update_issue(self, fields, number):
        self.issues[int(number) - 1] |= fields
        return self.issues[int(number) - 1]

    @route("GET", r"issues/(\d+)/comments", "either")
    def list_comments(self, query, number):
        return self.comments[int(number)]

    @route("POST", r"issues/(\d+)/comments", "either")
    def create_comment(self, fields, number):
        _limit(fields["body"], 65536)
        return self.comment(int(number), fields["body"])

    @route("PATCH", r"issues/comments/(\d+)", "pull-requests")
    def update_comment(self, fields, id_):
        _limit(fields["body"], 65536)
        (comment,) = (c for posts in self.comments.values() for c in posts if c["id"] == int(id_))
        comment |= fields
        return comment

    @route("GET", r"issues/(\d+)/events", "either")
    def list_events(self, query, number):
        return [{"event": "assigned", "created_at": self.now()}, *self.events[int(number)]]

    @route("POST", "labels", "pull-requests")
    def create_label(self, fields):
        _limit(fields["description"], 100)
        if fields["name"] in self.labels:
            raise Refusal(422, "Validation Failed")
        self.labels.append(fields["name"])
        return fields

    @route("DELETE", r"issues/(\d+)/labels/(.+)", "either")
    def remove_label(self, fields, number, name):
        (pull,) = (pull for pull in self.pulls if pull["number"] == int(number))
        if {"name": name} not in pull["labels"]:
            raise Refusal(404, "Label does not exist")
        # What a workflow's token does starts no workflow.
        self.set_label(pull, APP["login"], name, is_set=False, starts_run=False)
        return pull["labels"]

    @route("GET", "pulls", "pull-requests")
    def list_pulls(self, query):
        return [
            p for p in self.pulls if (p["state"], p["head"]["label"]) == ("open", query["head"])
        ]

    @route("GET", r"pulls/(\d+)", "pull-requests")
    def read_pull(self, query, number):
        if not (found := [pull for pull in self.pulls if pull["number"] == int(number)]):
            raise Refusal(404, "Not Found")
        return found[0]

    @route("GET", r"commits/(\w+)/pulls", "pull-requests")
    def list_pulls_of_commit(self, query, sha):
        return [pull for pull in self.pulls if sha in pull["merged_commits"]]

    @route("GET", "collaborators/(.+)/permission", None)
    def read_permission(self, query, login):
        if login not in self.roles:
            raise Refusal(404, f"{login} is not a user")
        return {"permission": self.roles[login]}

    @route("GET", r"pulls/(\d+)/files", "pull-requests")
    def list_files(self, query, number):
        return next(pull["files"] for pull in self.pulls if pull["number"] == int(number))

    @route("GET", r"compare/(\w+)\.\.\.refs/heads/(.+)", "contents")
    def compare(self, query, commit, branch):
        commits = self.main if branch == "main" else self.branches.get(branch, ())
        return {"behind_by": 0 if commit in commits else 1}

    @route("GET", "contents/(.+)", "contents")
    def read_file(self, query, path):
        if (query["ref"], path) not in self.files:
            raise Refusal(404, "Not Found")
        return {"content": base64.encodebytes(self.files[query["ref"], path].encode()).decode()}

    @route("GET", r"commits/(\w+)/check-runs", "checks")
    def list_checks(self, query, sha):
        return "check_runs", [c for c in self.checks[sha] if c["name"] == query["check_name"]][-1:]

    @route("POST", "check-runs", "checks")
    def create_check(self, fields):
        _limit(fields["output"]["summary"].encode(), 65535)
        if fields["conclusion"] not in ("success", "failure", "neutral", "action_required"):
            raise Refusal(422, "Validation Failed")
        self.checks[fields["head_sha"]].append(fields)
        return fields

    @route("GET", f"/repos/{REPOSITORY}", None)
    def read_repository(self, query):
        return {"private": self.is_private}

    @route("GET", "pages", "pages")
    def read_pages(self, query):
        if not self.pages:
            raise Refusal(404, "Not Found")
        return self.pages

    @route("GET", "deployments", "deployments")
    def list_deployments(self, query):
        return [{"id": id_} for id_ in range(len(self.deployments))][::-1]

    @route("GET", r"deployments/(\d+)/statuses", "deployments")
    def list_deployment_statuses(self, query, id_):
        return [self.deployments[int(id_)], {"state": "in_progress"}]

    @route("GET", r"actions/runs/(\d+)", "actions")
    def read_run(self, query, id_):
        (run,) = (run for run in self.runs if run["id"] == int(id_))
        return run

    @route("GET", "actions/workflows/(.+)/runs", "actions")
    def list_runs(self, query, workflow):
        names = query.keys() & {"branch", "event", "head_sha"}
        wanted = {"workflow": workflow} | {name: query[name] for name in names}
        wanted |= {"actor": {"login": query["actor"]}} if "actor" in query else {}
        listed = (run for run in self.runs[::-1] if not run.get("lags"))
        return "workflow_runs", [run for run in listed if wanted.items() <= run.items()]

    @route("GET", r"actions/runs/(\d+)/artifacts", "actions")
    def list_artifacts(self, query, run):
        content = query["name"] == "torchrec-asv-report" and self.artifacts.get(int(run))
        found = (
            [{"id": int(run), "size_in_bytes": len(content), "expired": False}] if content else []
        )
        return "artifacts", found

    @route("GET", r"actions/artifacts/(\d+)/zip", "actions")
    def download_artifact(self, query, id_):
        # Another name for this server, as GitHub sends a download to another host.
        raise Refusal(302, headers={"Location": f"http://localhost:{self.server_port}/blobs/{id_}"})

    def answer(self, method, path, query, fields):
        self.requests.append(f"{method} {path}")
        _raise_planned(self.refusals, method, path)
        for routed, pattern, scope, function in _ROUTES:
            if routed == method and (found := pattern.fullmatch(path)):
                if scope == "either":
                    is_pull = "pull_request" in self.issues[int(found[1]) - 1]
                    scope = "pull-requests" if is_pull else "issues"
                self._require(scope, method)
                content = function(self, query if method == "GET" else fields, *found.groups())
                _raise_planned(self.failures_after_writing, method, path)
                return content
        raise Refusal(404, "Not Found")

    def _require(self, scope, method):
        enough = ("read", "write") if method == "GET" else ("write",)
        if scope and self.permissions is not None and self.permissions.get(scope) not in enough:
            raise Refusal(403, "Resource not accessible by integration")


def _limit(text, most):
    if len(text) > most:
        raise Refusal(422, "Validation Failed")


def _raise_planned(plans, method, path):
    for plan in plans:
        if plan[0] == method and re.search(plan[1], path):
            plans.remove(plan)
            raise plan[2]


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        address = urlsplit(self.path)
        fields = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        if address.path.startswith("/blobs/"):
            self.server.tokens_at_storage.append(self.headers["Authorization"])
            self._send(200, self.server.artifacts[int(address.path.split("/")[2])], {})
            return
        query = dict(parse_qsl(address.query))
        try:
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                raise Refusal(401, "Bad credentials")
            path = unquote(address.path).removeprefix(f"/repos/{REPOSITORY}/")
            content, headers = self.server.answer(self.command, path, query, fields), {}
            if self.command == "GET" and not isinstance(content, dict):
                content, headers = self._page(content, address.path, query)
            status = 201 if self.command == "POST" else 200
        except Refusal as refusal:
            status, content, headers = refusal.answer
        self._send(status, json.dumps(content).encode(), headers)

    do_GET = do_POST = do_PATCH = do_DELETE = respond

    def _page(self, content, path, query):
        key, items = content if isinstance(content, tuple) else (None, content)
        page = int(query.get("page", 1))
        part = items[(page - 1) * PAGE_SIZE :][:PAGE_SIZE]
        link = f'<{self.server.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        headers = {"Link": link} if len(items) > page * PAGE_SIZE else {}
        return {"total_count": len(items), key: part} if key else part, headers

    def _send(self, status, content, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def github_stand_in():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def stand_in_without_waits(monkeypatch):
    """For calls from this process. `waits` has the seconds that they would have slept."""
    with github_stand_in() as server:
        server.waits = []
        monkeypatch.setattr("torchrec_asv.hosting.rest.sleep", server.waits.append)
        yield server
