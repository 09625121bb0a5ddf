"""One route of the API. The same record answers requests and writes the OpenAPI document."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, get_type_hints

import structlog
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from outpost.operations import json_form
from outpost.operations.controls import Triggered
from outpost.web.access import identify
from outpost.web.parameters import Nothing, read_body, read_path, read_query
from outpost.web.site import Site

PREFIX = "/api/v1"

log = structlog.get_logger()


@dataclass(frozen=True)
class Started(Triggered):
    """A manual job, and where to ask after it. The status is 202 until its entry has ended."""

    link: str


@dataclass(frozen=True)
class Endpoint:
    """`handler` takes the site, the path's parts, and `query` and `body` if it names them.

    Its annotations are the schemas, and its docstring is the summary. A POST needs the admin token.
    """

    method: str
    path: str
    handler: Callable[..., Any]

    @cached_property
    def types(self) -> dict[str, Any]:
        return {"query": Nothing, "body": Nothing} | get_type_hints(self.handler)

    def route(self, site: Site) -> Route:
        return Route(PREFIX + self.path, partial(self._respond, site), methods=[self.method])

    async def _respond(self, site: Site, request: Request) -> Response:
        changes = self.method == "POST"
        identify(request, site.tokens, "admin" if changes else "read")
        given: dict[str, Any] = {"query": read_query(request, self.types["query"])}
        if changes:
            given["body"] = await read_body(request, self.types["body"])
        path = read_path(request)
        given = {name: value for name, value in given.items() if type(value) is not Nothing}
        call = partial(self.handler, site, **path, **given)
        if inspect.iscoroutinefunction(self.handler):
            answer = await call()
        else:
            answer = await site.pulse.run(call)
        if changes:
            client = request.client and request.client.host
            log.info("control_used", control=self.handler.__name__, client=client, **path)
        if isinstance(answer, Started) and not answer.entry.ended:
            return json_response(answer, 202, {"Location": answer.link})
        return json_response(answer)


def json_response(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json_form.dumps(value), status, headers, "application/json")
