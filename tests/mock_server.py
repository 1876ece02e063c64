"""A scripted HTTP server on loopback, for dialects and faults that no server here can produce."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


CUT = object()


class MockServer:
    """`respond(path, body)` returns a JSON value, an `Answer`, or `CUT` to drop the connection."""

    def __init__(self, respond):
        self.requests, self.keys, self.respond = [], [], respond
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
                mock.requests.append(body)
                mock.keys.append(self.headers["Authorization"])
                answer = mock.respond(self.path, body)
                if answer is CUT:
                    return
                answer = answer if isinstance(answer, Answer) else Answer(answer)
                self.send_response(answer.status)
                for name, value in answer.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                chunks = answer.body() if callable(answer.body) else [json.dumps(answer.body).encode()]
                self.wfile.writelines(chunks)

            do_GET = do_POST  # noqa: N815

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *args: None
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def entry(token, logprob=-0.5, top=None, **more):
    listed = [{"token": text, "logprob": value} for text, value in ({token: logprob} if top is None else top).items()]
    return {"token": token, "logprob": logprob, "top_logprobs": listed, **more}


def chat(text="Hi there", entries=None, **more):
    entries = [entry("Hi"), entry(" there", -1.0)] if entries is None else entries
    return {"choices": [{"message": {"content": text}, "logprobs": {"content": entries} if entries else None}], **more}
