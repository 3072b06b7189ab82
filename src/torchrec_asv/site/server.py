"""Previewing the site, on loopback only."""

import webbrowser
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import BinaryIO

from torchrec_asv.core.errors import UserError

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8080


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self) -> BinaryIO | None:
        # A publish keeps its own files in a hidden folder, and a repository may lie there too.
        asked = Path(self.translate_path(self.path)).relative_to(self.directory)
        if any(part.startswith(".") for part in asked.parts):
            self.send_error(HTTPStatus.NOT_FOUND)
            return None
        return super().send_head()

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        page = Path(self.directory, "404.html")
        if code == HTTPStatus.NOT_FOUND and page.is_file():
            self.error_message_format = page.read_text("utf-8").replace("%", "%%")
        super().send_error(code, message, explain)

    def list_directory(self, path: object) -> None:
        self.send_error(HTTPStatus.NOT_FOUND)

    def end_headers(self) -> None:
        # A reload shows the latest publish.
        self.send_header("Cache-Control", "no-cache")
        super().end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, since a line for each request would push the address off the screen."""


def serve_site(html: Path, port: int = 0, browser: bool = False) -> None:
    """Serves the site until Ctrl-C. Port 0 means 8080, or any free one if that is taken."""
    if not (html / "index.html").exists():
        raise UserError(f"There is no site in {html}. Make it with `asv publish`.")
    with _listen(html, port) as server, suppress(KeyboardInterrupt):
        address = f"http://{LOOPBACK}:{server.server_port}/"
        print(f"Serving at {address} (Ctrl-C ends it)", flush=True)
        if browser:
            webbrowser.open(address)
        server.serve_forever()


def _listen(html: Path, port: int) -> ThreadingHTTPServer:
    handler = partial(_Handler, directory=str(html))
    try:
        return ThreadingHTTPServer((LOOPBACK, port or USUAL_PORT), handler)
    except (OSError, OverflowError) as error:
        if port:
            raise UserError(f"Cannot listen on port {port}: {error}. Choose another.") from None
        return ThreadingHTTPServer((LOOPBACK, 0), handler)
