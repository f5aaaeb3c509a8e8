"""HTTP on loopback, for whoever knows the secret, and for no other web page.

The secret is in the path, because a browser sends a cookie to every port of a host.
"""

import re
import secrets
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from lexiscope.explore.site import Reply, Site, refusal
from lexiscope.store.common.errors import LexiscopeError

# With any port, since a tunnel may change it.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HEADERS = {
    # The browser itself then refuses whatever the viewer might fetch from the network.
    "Content-Security-Policy": "default-src 'self' data: blob:; script-src 'self' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cache-Control": "no-store",  # no patient's picture stays on the disk
}


class Server(ThreadingTCPServer):
    """It takes its port at once, and is given its `site` before it serves."""

    site: Site
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise LexiscopeError(
                f"cannot use port {port} ({error.strerror}); give another --port, or leave it out"
            ) from None
        self.secret = secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{self.secret}/"

    def handle_error(self, *arguments: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a browser drops what it has left
            super().handle_error(*arguments)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        status, kind, body = self._reply()
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def _reply(self) -> Reply:
        secret, slash, path = self.path.partition("?")[0].removeprefix("/").partition("/")
        host = self.headers.get("Host", "")
        if not (
            slash
            and secrets.compare_digest(secret.encode(), self.server.secret.encode())
            and _LOOPBACK.fullmatch(host)  # else another site's name was pointed at this machine
            and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        ):
            return refusal(HTTPStatus.FORBIDDEN, "open the whole address that `explore` printed")
        return self.server.site.reply(
            path, self.rfile.read(int(self.headers["Content-Length"] or 0))
        )

    def log_message(self, *arguments: Any) -> None:
        """Each line would hold the secret."""
