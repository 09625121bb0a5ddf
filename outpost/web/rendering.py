"""Templates and static files. Everything that a template prints is escaped."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from outpost import __version__
from outpost.model.names import LOCAL_PREFIX, ONE_OFF
from outpost.operations.json_form import to_json
from outpost.operations.wording import age, counted, record_counts, relative
from outpost.web import wording
from outpost.web.access import Caller

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_ASSETS = {
    file.name: (file.read_bytes(), _TYPES[file.suffix])
    for file in sorted(Path(__file__).with_name("static").iterdir())
    if file.suffix in _TYPES
}
_DIGEST = hashlib.sha256(b"".join(content for content, _ in _ASSETS.values())).hexdigest()[:12]

_templates = Environment(
    loader=PackageLoader("outpost.web"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {
    "static": f"/static/{_DIGEST}",
    "version": __version__,
    "link": wording.link,
    "ONE_OFF": ONE_OFF,
    "LOCAL_PREFIX": LOCAL_PREFIX,
}
_templates.filters |= {
    "iso": to_json,
    "number": "{:,}".format,
    **{each.__name__: each for each in (age, counted, record_counts, relative)},
    **{
        name: getattr(wording, name)
        for name in "local_output local_time outcome pretty segment sentence span".split()
    },
}


def render(
    template: str,
    values: Mapping[str, Any],
    caller: Caller | None,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> Response:
    common = {"now": datetime.now(UTC), "caller": caller}
    page = _templates.get_template(f"{template}.html").render({**common, **values})
    # A result may hold half of a surrogate pair.
    return Response(page.encode(errors="replace"), status, headers, "text/html")


async def asset(request: Request) -> Response:
    if request.path_params["name"] not in _ASSETS:
        raise HTTPException(404)
    content, media_type = _ASSETS[request.path_params["name"]]
    # During a rollout another release may be asked, and its answer must not be kept.
    current = request.path_params["digest"] == _DIGEST
    caching = "max-age=31536000, immutable" if current else "no-store"
    return Response(content, headers={"Cache-Control": caching}, media_type=media_type)
