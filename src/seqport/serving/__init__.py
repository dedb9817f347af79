"""A summarizer behind HTTP. The model runs in the main thread, and uvicorn answers in another."""

import logging
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import uvicorn

from seqport.errors import UsageError
from seqport.serving.access import Access
from seqport.serving.app import create_app
from seqport.serving.worker import Served, Worker

_MOST_CONNECTIONS = 1024
_LAST_SECONDS = 10  # Once all is summarized, a server that is stopping waits this long for slow clients.


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "no valid name"
        raise UsageError(f"Cannot listen on {host}, port {port} ({cause}). Choose another `host` or `port`.") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(listener: socket.socket, access: Access, load: Callable[[], Served], on_ready: Callable[[], None]) -> None:
    """It answers while the model loads. After SIGTERM or Ctrl-C, it finishes the requests that it has and returns."""
    worker = Worker()
    # uvicorn's access log would show each request's address, in which a client may have put a text.
    options: dict[str, Any] = {"access_log": False, "log_config": None, "log_level": "error", "server_header": False}
    options |= {"lifespan": "off", "ws": "none", "limit_concurrency": _MOST_CONNECTIONS}
    config = uvicorn.Config(create_app(worker, access), **options)
    server = uvicorn.Server(config)
    answering = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    answering.start()

    def stop(number: int, frame: object) -> None:
        if server.should_exit and number == signal.SIGINT:  # A second Ctrl-C does not wait.
            raise KeyboardInterrupt
        server.should_exit = True

    handlers = {}
    try:
        worker.start(load())
        handlers = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT)}
        on_ready()
        last_needed = time.monotonic()
        while answering.is_alive():
            if worker.run_next_batch() or not server.should_exit:
                last_needed = time.monotonic()
            elif time.monotonic() - last_needed > _LAST_SECONDS:
                return
    finally:
        # uvicorn would print a traceback for each request that is now given up.
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
        server.should_exit = server.force_exit = True
        answering.join(1)
        for number, handler in handlers.items():
            signal.signal(number, handler)
