"""The two tokens, and the signed passes that stand in for them in a browser.

A pass is signed with its role's token and stored nowhere. So every replica accepts it, and
changing a token ends all its sessions.
"""

import hmac
import re
import secrets
import time
from typing import Literal

from outpost.model.errors import InvalidInput
from outpost.model.settings import Settings

Role = Literal["admin", "read"]
Purpose = Literal["session", "link"]

LIFETIMES: dict[Purpose, int] = {"session": 30 * 86_400, "link": 86_400}
_TOKEN = re.compile(r"[!-~]{16,1024}")
_PASS = re.compile(r"([0-9]{1,12})\.[0-9a-f]{16}")
_MAKE_ONE = "`openssl rand -hex 24` makes one"


def new_token() -> str:
    return secrets.token_hex(24)


class Tokens:
    def __init__(self, settings: Settings) -> None:
        if settings.admin_token is None:
            raise InvalidInput(f"there is no open mode: set OUTPOST_ADMIN_TOKEN. {_MAKE_ONE}")
        self._tokens: dict[Role, str] = {"admin": settings.admin_token.get_secret_value()}
        if settings.read_token is not None:
            self._tokens["read"] = settings.read_token.get_secret_value()
        for role, token in self._tokens.items():
            if not _TOKEN.fullmatch(token):
                raise InvalidInput(
                    f"OUTPOST_{role.upper()}_TOKEN must be 16 to 1,024 ASCII characters, with no "
                    f"spaces. {_MAKE_ONE}"
                )
        if self._tokens.get("read") == self._tokens["admin"]:
            raise InvalidInput("OUTPOST_READ_TOKEN is the same as OUTPOST_ADMIN_TOKEN: change one")

    def role_of(self, given: str) -> Role | None:
        return next((role for role, token in self._tokens.items() if same(given, token)), None)

    def issue(self, role: Role, purpose: Purpose) -> str:
        claim = f"{int(time.time()) + LIFETIMES[purpose]}.{secrets.token_hex(8)}"
        return f"{claim}.{self._sign(role, purpose, claim)}"

    def holder(self, signed: str, purpose: Purpose) -> Role | None:
        """The role of a pass, unless it is forged or has expired."""
        claim, _, signature = signed.rpartition(".")
        if not (match := _PASS.fullmatch(claim)) or int(match[1]) < time.time():
            return None
        signers = (r for r in self._tokens if same(signature, self._sign(r, purpose, claim)))
        return next(signers, None)

    def csrf(self, role: Role, session: str) -> str:
        """What a page of this session sends with each change, and another site cannot know."""
        return self._sign(role, "csrf", session)

    def _sign(self, role: Role, purpose: str, text: str) -> str:
        message = f"outpost {purpose} {text}".encode()
        return hmac.new(self._tokens[role].encode(), message, "sha256").hexdigest()


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
