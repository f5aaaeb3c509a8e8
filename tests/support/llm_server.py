"""An OpenAI-compatible server on loopback that answers from a script."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CLASSES = ("sick", "well")


def phrases(number, count=2, classes=CLASSES):
    return {name: [f"{name} sign {number}.{at}" for at in range(count)] for name in classes}


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content} | message}
    return {
        "model": "served-llm",
        "choices": [choice | {"index": 0, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 11, "completion_tokens": 7},
    }


@dataclass
class Answer:
    """With no body, a good set that no other request gets."""

    body: object = None
    status: int = 200
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})
    held_until: threading.Event | None = None


def says(*arguments, **message):
    return Answer(completion(*arguments, **message))


def fails(status, message="trouble", **headers):
    return Answer({"error": {"message": message}}, status, headers or Answer().headers)


@dataclass
class Received:
    body: dict
    headers: object
    at: float


class LlmServer(ThreadingHTTPServer):
    """Gives the answers of `script` in turn, and then `otherwise`."""

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}/v1"
        self.script, self.otherwise, self.requests = [], Answer(), []
        self.classes = CLASSES
        self.arrived = threading.Condition()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def wait_for(self, requests):
        with self.arrived:
            assert self.arrived.wait_for(lambda: len(self.requests) >= requests, timeout=60)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.arrived:
            server.requests.append(Received(body, self.headers, time.monotonic()))
            number = len(server.requests)
            answer = server.script.pop(0) if server.script else server.otherwise
            server.arrived.notify_all()
        if answer.held_until:
            answer.held_until.wait(60)
        reply = answer.body or completion(json.dumps(phrases(number, classes=server.classes)))
        content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        with contextlib.suppress(ConnectionError):  # the client may have given up
            self.send_response(answer.status)
            headers = {"content-type": "application/json", "content-length": len(content)}
            for name, value in (headers | answer.headers).items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass
