"""Who is asking: a bearer token, or a browser's session."""

from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from outpost.web.tokens import LIFETIMES, Role, Tokens, same

CSRF_HEADER = "X-CSRF-Token"
_READS = ("GET", "HEAD")


class Caller(NamedTuple):
    role: Role
    csrf: str = ""  # empty without a session


def identify(request: Request, tokens: Tokens, needed: Role = "read") -> Caller:
    header = request.headers.get("authorization", "")
    scheme, _, given = header.partition(" ")
    bearer = scheme.lower() == "bearer"
    # A proxy in front may add a header of its own, which leaves it to the session.
    role = tokens.role_of(given.strip()) if bearer else None
    caller = Caller(role) if role else _session(request, tokens)
    if caller is None:
        if bearer:
            raise _unknown("the token is neither OUTPOST_ADMIN_TOKEN nor OUTPOST_READ_TOKEN")
        if header:
            raise _unknown("the Authorization header must read: Bearer TOKEN")
        raise _unknown("there is no token: send the header Authorization: Bearer TOKEN, or sign in")
    if needed == "admin" and caller.role != "admin":
        raise HTTPException(403, "the read token cannot change anything: use the admin token")
    return caller


def refuse_other_sites(request: Request) -> None:
    """Following a link from another site is allowed, so that one in an alert works."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        foreign = headers["sec-fetch-site"] not in ("same-origin", "none")
    else:
        # Browsers send that header only over HTTPS and to loopback.
        hosts = (headers.get("host"), headers.get("x-forwarded-host"))
        foreign = "origin" in headers and headers["origin"].partition("://")[2] not in hosts
    if foreign and not (request.method in _READS and headers.get("sec-fetch-dest") == "document"):
        raise HTTPException(403, "the request came from another site")


def open_session(request: Request, response: Response, tokens: Tokens, role: Role) -> None:
    secure = "https" in (
        request.scope["scheme"],
        request.headers.get("x-forwarded-proto"),
        request.headers.get("origin", "").partition(":")[0],
    )
    session = tokens.issue(role, "session")
    response.set_cookie(
        _cookie_name(request), session, LIFETIMES["session"], secure=secure, httponly=True
    )


def close_session(request: Request, response: Response) -> None:
    response.delete_cookie(_cookie_name(request), httponly=True)


def _session(request: Request, tokens: Tokens) -> Caller | None:
    session = request.cookies.get(_cookie_name(request), "")
    if not (role := tokens.holder(session, "session")):
        return None
    refuse_other_sites(request)
    csrf = tokens.csrf(role, session)
    if request.method not in _READS and not same(request.headers.get(CSRF_HEADER, ""), csrf):
        raise HTTPException(403, f"the {CSRF_HEADER} header is not this session's: reload the page")
    return Caller(role, csrf)


def _cookie_name(request: Request) -> str:
    # Cookies ignore the port, so two dashboards on one host would sign each other out.
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"outpost_session_{port}" if port.isascii() and port.isdigit() else "outpost_session"


def _unknown(cause: str) -> HTTPException:
    return HTTPException(401, cause, {"WWW-Authenticate": 'Bearer realm="outpost"'})
