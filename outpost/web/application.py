"""Every route, and what every response has in common."""

from functools import partial
from urllib.parse import quote_from_bytes

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outpost.model.errors import OutpostError
from outpost.operations.probes import Answer
from outpost.triggers import TriggerError
from outpost.web import pages, sign_in
from outpost.web.access import identify
from outpost.web.api import ENDPOINTS
from outpost.web.endpoint import json_response
from outpost.web.failures import explain
from outpost.web.openapi import document
from outpost.web.rendering import asset, render
from outpost.web.site import Site

_HEADERS = {
    b"content-security-policy": b"default-src 'none'; script-src 'self'; style-src 'self'; "
    b"img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    b"frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
    b"cross-origin-resource-policy": b"same-origin",
    b"cache-control": b"no-store",
}


def application(site: Site) -> Starlette:
    routes = [
        *(each.route(site) for each in ENDPOINTS),
        Route("/api/v1/openapi.json", partial(_openapi, site)),
        *pages.routes(site),
        *sign_in.routes(site),
        Route("/static/{digest}/{name}", asset),
        Route("/healthz", partial(_healthz, site)),
        Route("/readyz", partial(_readyz, site)),
        Route("/metrics", partial(_metrics, site)),
    ]
    kinds = (HTTPException, OutpostError, TriggerError, ClientDisconnect, Exception)
    made = Starlette(
        routes=routes,
        middleware=[Middleware(_Envelope)],
        exception_handlers={kind: partial(_failed, site) for kind in kinds},
    )
    made.router.redirect_slashes = False
    return made


class _Envelope:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                present = {name for name, _ in message["headers"]}
                message["headers"] += [each for each in _HEADERS.items() if each[0] not in present]
            await send(message)

        # Routes match the path as it was sent, so that an escaped slash stays part of its id.
        raw = scope["raw_path"].partition(b"?")[0]
        scope["path"] = quote_from_bytes(raw, "/%").rstrip("/") or "/"
        await self._app(scope, receive, send_guarded)


async def _failed(site: Site, request: Request, error: Exception) -> Response:
    status, problem, headers = explain(request, error)
    if request.scope["path"].startswith(("/api/", "/metrics")):
        return json_response(problem, status, headers)
    if status == 401:
        return sign_in.ask(request)
    try:
        caller = identify(request, site.tokens)
    except HTTPException:
        caller = None
    return render("error", {"status": status, "problem": problem}, caller, status, headers)


async def _openapi(site: Site, request: Request) -> Response:
    identify(request, site.tokens)
    return json_response(document())


async def _healthz(site: Site, request: Request) -> Response:
    return _plain(site.probes.healthz())


async def _readyz(site: Site, request: Request) -> Response:
    return _plain(site.probes.readyz())


async def _metrics(site: Site, request: Request) -> Response:
    names = "authorization" in request.headers and bool(identify(request, site.tokens))
    return _plain(await run_in_threadpool(site.probes.metrics, names))


def _plain(answer: Answer) -> Response:
    return Response(answer.body, answer.status, {"Content-Type": answer.media_type})
