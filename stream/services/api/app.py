"""The FastAPI application, with its routes, probes and pages, and one format for all errors."""

import time
from collections.abc import Mapping
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, Counter, Histogram, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream.runtime.outages import OUTAGES, describe_outage
from stream.runtime.service import Service
from stream.services.api import bodies
from stream.services.api.access import Tokens, TokenTenant
from stream.services.api.backend import RETRY_SOON
from stream.services.api.routes import (
    action,
    directory,
    episodes,
    incidents,
    labels,
    lessons,
    memories,
    surprises,
    traces,
)

_ROUTES = action, memories, episodes, surprises, incidents, directory, labels, lessons, traces
_STATIC = Path(__file__).with_name("static")
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10]
_REQUESTS = Counter("surprise_http_requests", "HTTP requests answered.", ["route", "status"])
_REQUEST_SECONDS = Histogram("surprise_http_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS)

# Every service has these, and they need no token.
_probes = APIRouter(tags=["probes"], default_response_class=PlainTextResponse)


@_probes.get("/healthz", summary="Whether the process is alive")
async def healthz() -> str:
    return "ok\n"


@_probes.get("/readyz", summary="Whether it is doing its work, or else why not")
async def readyz(request: Request) -> Response:
    problems = request.app.state.health.problems()
    return PlainTextResponse("\n".join(problems or ["ok"]) + "\n", 503 if problems else 200)


@_probes.get("/metrics", summary="Prometheus metrics")
async def prometheus() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


# Their files hold no data, so they need no token either.
_pages = APIRouter(include_in_schema=False)


@_pages.get("/")
async def page() -> FileResponse:
    return FileResponse(_STATIC / "index.html", headers={"Content-Security-Policy": _POLICY})


@_pages.get("/docs")
async def reference() -> FileResponse:
    return FileResponse(_STATIC / "docs.html", headers={"Content-Security-Policy": _POLICY})


def create_app(service: Service) -> FastAPI:
    """Build the application. Its routes answer 503 until `state.backend` is set."""
    app = FastAPI(
        title="surprise-stream",
        summary="Tells AI agents which experiences were surprising, and which are worth remembering.",
        version="1",
        docs_url=None,  # FastAPI's own page needs a CDN.
        redoc_url=None,
        responses={"4XX": bodies.json_of(bodies.Problem)},
    )
    app.state.health, app.state.tokens, app.state.backend = service.health, Tokens(service.settings), None
    for routes in _ROUTES:
        app.include_router(routes.router, dependencies=[Depends(_refuse_unknown_parameters)])
    for open_routes in (_probes, _pages):
        app.include_router(open_routes)
    app.mount("/static", StaticFiles(directory=_STATIC))
    for kind in (HTTPException, RequestValidationError, ClientDisconnect, *OUTAGES):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(_Measured)
    app.openapi()["components"]["schemas"] = bodies.COMPONENTS
    return app


async def _refuse_unknown_parameters(request: Request, _: TokenTenant) -> None:
    """A misspelled filter would otherwise give everyone's episodes without a sign."""
    described = request.app.openapi()["paths"][request.scope["route"].path_format][request.method.lower()]
    known = [each["name"] for each in described.get("parameters", ()) if each["in"] == "query"]
    for name in request.query_params:
        if name not in known:
            raise HTTPException(
                422, f"{name:.60}: this route has no such parameter; it takes {', '.join(known)}"
            )


async def _answer_error(request: Request, error: Exception) -> Response:
    status, detail, headers = _describe(error)
    if request.scope["path"].startswith("/v1/"):
        return traces.failure(request, status, detail, headers)
    return JSONResponse({"detail": detail}, status, headers)


def _describe(error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, error.headers
    if isinstance(error, RequestValidationError):
        problems = (f"{each['loc'][-1]}: {each['msg']}, not {each['input']!r:.60}" for each in error.errors())
        return 422, "; ".join(problems), None
    if isinstance(error, ClientDisconnect):
        return 400, "the body was cut short", None
    return 503, f"{describe_outage(error)}; try again, with the same id for an episode", RETRY_SOON


class _Measured:
    """Middleware that counts and times every request, and keeps its reply out of caches."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                # A browser must neither keep data past its token, nor mix two releases' scripts.
                message["headers"] = [*message.get("headers", ()), (b"cache-control", b"no-store")]
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            # The route's template, never the path: that holds agents' ids.
            route = getattr(scope.get("route"), "path_format", "other")
            _REQUESTS.labels(route, status).inc()
            _REQUEST_SECONDS.labels(route).observe(time.perf_counter() - began)
