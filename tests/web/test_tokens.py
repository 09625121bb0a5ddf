import time

from outpost.model.settings import Settings
from outpost.web.tokens import LIFETIMES, Tokens
from tests.web.conftest import ADMIN, READ


def test_a_pass_keeps_its_role_and_purpose_until_its_token_changes():
    tokens = Tokens(Settings(admin_token=ADMIN, read_token=READ))
    session = tokens.issue("read", "session")
    assert tokens.holder(session, "session") == "read"
    assert tokens.holder(session, "link") is None
    assert tokens.holder("9" + session, "session") is None
    changed = Tokens(Settings(admin_token=ADMIN, read_token=READ + "2"))
    assert changed.holder(session, "session") is None


def test_a_link_expires(monkeypatch):
    tokens = Tokens(Settings(admin_token=ADMIN))
    link, later = tokens.issue("admin", "link"), time.time() + LIFETIMES["link"] + 1
    assert tokens.holder(link, "link") == "admin"
    monkeypatch.setattr(time, "time", lambda: later)
    assert tokens.holder(link, "link") is None
