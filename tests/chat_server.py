"""A server on this machine that answers the real `openai` client, with whatever faults a test gives it."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-of-the-test-4f9c2a7e1b"


def completion(content, finish_reason="stop", prompt_tokens=9, **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish_reason,
    }
    return 200, {"choices": [choice], "usage": {"prompt_tokens": prompt_tokens}}


def error(status, message, code=None):
    return status, {"error": {"message": message, "code": code}}


def tagged(prompt, tag="document"):
    return re.search(rf"<{tag}>\n(.*?)\n</{tag}>", prompt, re.DOTALL)[1]


def by_words(prompt):
    """A judge for whom a claim is supported if the document has all its words."""
    claim, document = (set(re.findall(r"\w+", tagged(prompt, tag).lower())) for tag in ("claim", "document"))
    return "Yes." if claim <= document else "No."


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        assert self.path == "/v1/chat/completions" and not request.get("stream")
        server.requests.append(request)
        if (given := self.headers["Authorization"]) != f"Bearer {KEY}":
            reply = error(401, f"Incorrect API key: {given.removeprefix('Bearer ')}")
        else:
            reply = server.answer(request["messages"][-1]["content"])
        status, content = completion(reply) if isinstance(reply, str) else reply
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ChatServer(ThreadingHTTPServer):
    """Set `answer` to a function from a prompt to a text, a `completion` or an `error`."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.requests, self.answer = f"http://127.0.0.1:{self.server_port}/v1", [], by_words
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def prompts(self):
        return [request["messages"][-1]["content"] for request in self.requests]

    def handle_error(self, request, client_address):
        """A client that a test has killed leaves a broken connection."""

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)
