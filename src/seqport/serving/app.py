"""The routes."""

import asyncio
import json
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, Histogram, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seqport.data.columns import ColumnRequest
from seqport.data.formats.documents import documents_table
from seqport.data.sources import Source
from seqport.errors import UsageError
from seqport.flags import first_set
from seqport.generation.config import SETTINGS, check_settings
from seqport.inference import Task
from seqport.reports.page import render
from seqport.serving import bodies, chat_api
from seqport.serving.access import Access, Refusal
from seqport.serving.worker import Result, Worker

_CLIENT_HAS_GONE = 499  # nginx's status for it. Only the metrics see it.
_MOST_DOCUMENTS = 8  # that wait to be read
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_PAGE_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; frame-ancestors 'none'"
)
_WAITS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

router = APIRouter()


def create_app(worker: Worker, access: Access) -> ASGIApp:
    # FastAPI's own pages are left out, because they load their scripts from another site.
    app = FastAPI(openapi_url=None, dependencies=[Depends(access.check)], redirect_slashes=False)
    app.include_router(router)
    app.add_exception_handler(HTTPException, _as_error_object)
    app.add_exception_handler(ClientDisconnect, lambda request, error: Response(status_code=_CLIENT_HAS_GONE))
    app.state.worker, app.state.access, app.state.started = worker, access, int(time.time())
    app.state.reader = ThreadPoolExecutor(1)  # PDFium breaks if two threads use it at once.
    app.state.reading = asyncio.Semaphore(_MOST_DOCUMENTS)
    return _timed(app, worker)


@router.post("/summarize")
async def summarize(request: Request) -> Response:
    served = _worker(request).served
    body = await bodies.read(request, bodies.SummarizeBody)
    results = await _results(request, body.documents(), body.given(), first_set(body.cite, served.cite))
    rows = [result.prediction.as_row() for result in results]
    return _json(rows if isinstance(body.text, list) else rows[0])


@router.post("/v1/chat/completions")
async def complete(request: Request) -> Response:
    served = _worker(request).served
    body = await bodies.read(request, chat_api.ChatBody)
    [result] = await _results(request, [body.document()], body.settings_over(served.summarizer.generation_config))
    whole = chat_api.completion(body, result, served.name)
    return Response(chat_api.as_events(body, whole), media_type="text/event-stream") if body.stream else _json(whole)


@router.get("/v1/models")
async def list_models(request: Request) -> Response:
    return _json({"object": "list", "data": [_model(request)]})


@router.get("/v1/models/{name:path}")
async def show_model(request: Request, name: str) -> Response:
    if name != (model := _model(request))["id"]:
        raise Refusal(404, f"The only model here is {model['id']}.", "model", "model_not_found")
    return _json(model)


@router.post("/read")
async def read(request: Request) -> Response:
    """The text of the document that is the body. The page uses it, and no file's name ever reaches the server."""
    state, content = request.app.state, await bodies.read_bytes(request)
    if state.reading.locked():
        raise Refusal(429, f"{_MOST_DOCUMENTS} documents are waiting to be read. Try again later.")
    async with state.reading:
        ending = request.query_params.get("ending", "")
        text = await asyncio.wrap_future(state.reader.submit(_text_of, content, ending))
    bodies.check_length(len(text))
    return _json({"text": text})


@router.api_route("/health", methods=["GET", "HEAD"])
async def health(request: Request) -> Response:
    return _json({"status": _worker(request).served and "ready"})


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    return Response(generate_latest(_worker(request).registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/")
async def page(request: Request) -> Response:
    task, nonce = _worker(request).served.summarizer.task, secrets.token_urlsafe()
    html = render(
        "serve.html",
        nonce=nonce,
        fields=_fields(task),
        needs_key=request.app.state.access.api_key is not None,
        # What a person pastes is a whole document, and the command reads those in parts too.
        settings={"long_documents": "parts"} if task.long_documents == "auto" else {},
    )
    return HTMLResponse(html, headers={"Content-Security-Policy": f"{_PAGE_POLICY}; script-src 'nonce-{nonce}'"})


def _worker(request: Request) -> Worker:
    worker: Worker = request.app.state.worker
    return worker


def _fields(task: Task) -> list[str]:
    """Those of its template. The document's comes last."""
    return sorted(task.template.fields, key=lambda name: name == "text") if task.template else []


def _model(request: Request) -> dict[str, Any]:
    name = _worker(request).served.name
    return {"id": name, "object": "model", "created": request.app.state.started, "owned_by": "seqport"}


async def _results(
    request: Request, documents: Sequence[str | dict[str, str]], settings: dict[str, Any], cite: bool = False
) -> list[Result]:
    """If the client goes away or one of its texts fails, the others leave the queue."""
    worker = _worker(request)
    fields = _fields(worker.served.summarizer.task)
    if fields[1:] and any(isinstance(document, str) for document in documents):
        message = f"This model reads {', '.join(fields)}. Post an object with those keys to /summarize, as its text."
        raise Refusal(422, message, "text")
    try:
        search = {name: value for name, value in settings.items() if name in SETTINGS}
        check_settings(search, worker.served.summarizer.generation_config)
    except UsageError as problem:
        raise Refusal(422, str(problem)) from None
    futures: list[Future[Result]] = worker.submit(documents, settings, cite)
    all_done = asyncio.gather(*map(asyncio.wrap_future, futures))
    leaving = asyncio.ensure_future(request.receive())  # After the body, the only message left is a disconnection.
    try:
        await asyncio.wait([all_done, leaving], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        if not all_done.done():
            raise ClientDisconnect
        return all_done.result()
    finally:
        leaving.cancel()
        all_done.add_done_callback(lambda done: done.exception())  # asyncio would log an error that nobody has seen.
        for future in futures:
            future.cancel()


def _text_of(content: bytes, ending: str) -> str:
    name = f"document.{ending}" if ending.isalnum() and len(ending) < 10 else "The document"
    try:
        [row] = documents_table(name, [Source(name, content)], ColumnRequest(), None).rows
    except UsageError as problem:
        raise Refusal(422, str(problem)) from None
    if row.file and row.file.failure:
        raise Refusal(422, row.file.failure)
    return str(row.cells["text"])


def _json(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(value, ensure_ascii=False).encode(errors="replace"), status, headers, "application/json")


async def _as_error_object(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    status = error.status_code
    if status == 422 and request.scope["path"].startswith("/v1/"):  # OpenAI's clients expect 400 for a bad argument.
        status = 400
    kind = "server_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
    details = {name: getattr(error, name, None) for name in ("param", "code")}
    return _json({"error": {"message": error.detail, "type": kind, **details}}, status, error.headers)


def _timed(app: ASGIApp, worker: Worker) -> ASGIApp:
    """This is plain ASGI, because Starlette's own kind of middleware hides that a client has gone."""
    description = "The time from a request's start to its answer."
    waits = Histogram(
        "seqport_request_seconds", description, ["route", "status"], buckets=_WAITS, registry=worker.registry
    )

    async def timed(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                waits.labels(route, message["status"]).observe(time.perf_counter() - started)
            await send(message)

        await app(scope, receive, noting)

    return timed
