"""Trading a token, or the link that `outpost dev` prints, for a session."""

import re
from functools import partial
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from outpost.web.access import close_session, identify, open_session, refuse_other_sites
from outpost.web.parameters import read_bytes
from outpost.web.rendering import render
from outpost.web.site import Site

# A browser reads //host and /\host as another site.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def routes(site: Site) -> list[Route]:
    return [
        Route("/sign-in", partial(_sign_in, site), methods=["GET", "POST"]),
        Route("/sign-out", partial(_sign_out, site), methods=["POST"]),
    ]


def ask(request: Request) -> Response:
    """Send the browser to the form, and from there back to the page that it wanted."""
    query = request.scope["query_string"].decode("latin-1")
    wanted = request.scope["path"] + f"?{query}" * bool(query)
    back = f"?{urlencode({'next': wanted})}" * (wanted != "/" and request.method == "GET")
    return RedirectResponse(f"/sign-in{back}", 303)


async def _sign_in(site: Site, request: Request) -> Response:
    if request.method == "POST":
        refuse_other_sites(request)
        given = dict(parse_qsl((await read_bytes(request)).decode(errors="replace")))
        role = site.tokens.role_of(given.get("token", "").strip())
        cause = "That is neither the admin token nor the read token."
    else:
        given = dict(request.query_params)
        role = site.tokens.holder(given.get("pass", ""), "link")
        cause = "That link has expired, or is for another server." if "pass" in given else ""
    wanted = page if _OWN_PAGE.fullmatch(page := given.get("next", "")) else "/"
    if role is None:
        return render("sign_in", {"cause": cause, "next": wanted}, None, 401 if cause else 200)
    response = RedirectResponse(wanted, 303)
    open_session(request, response, site.tokens, role)
    return response


async def _sign_out(site: Site, request: Request) -> Response:
    identify(request, site.tokens)
    response = Response(status_code=204)
    close_session(request, response)
    return response
