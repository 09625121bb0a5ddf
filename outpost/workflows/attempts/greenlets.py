"""Knowing which greenlets an attempt has spawned, in an application that uses gevent."""

import contextvars
import sys
from typing import Any

from outpost.workflows.attempts.attempt import Attempt, context_origin, current_origin


def install() -> None:
    if gevent := sys.modules.get("gevent"):
        gevent.Greenlet.add_spawn_callback(_own)


def kill(attempt: Attempt) -> bool:
    """Returns whether any was alive."""
    alive = [each for each in [*attempt.greenlets] if not each.dead]
    for greenlet in alive:
        greenlet.kill(block=False)
    return bool(alive)


def _own(greenlet: Any) -> None:
    if origin := current_origin():
        if greenlet.gr_context is None:
            greenlet.gr_context = contextvars.Context()
            greenlet.gr_context.run(context_origin.set, origin)
        origin[0].greenlets.add(greenlet)
        greenlet.rawlink(origin[0].greenlets.discard)
