"""Removing secrets from what a script or Codex printed, before it is stored or shown."""

import re

from outpost.local.credentials import BEARER_VALUE, KEY_HEADER, TOKEN, WORD_START
from outpost.model.errors import OutpostError
from outpost.model.passwords import hide_passwords

REDACTED = "[REDACTED]"
WITHHELD = "[output withheld: redaction failed]\n"

_SECRET_NAME = (
    r"(?:passw(?:or)?d|passphrase|secret|token|credentials?|secret_key_base|(?-i:_PASS|_PWD)"
    r"|(?:api|access|secret|private|encryption|signing|master|account)[_ -]?key)"
)
# Inside a JSON string, such as an event from Codex, quotes and newlines are escaped.
_QUOTE = r"(?:\\{0,3}[\"'])?"
_ASSIGNED = rf"{_QUOTE}[ \t]{{0,9}}(?:=>|:=|[:=])[ \t]{{0,40}}"
_WORD = r"[^\s\"'\\]+"

# What the group "kept" matches stays, and the rest of the match goes.
_RULES = (
    # A key that never ends takes the rest of the text with it.
    rf"(?s)(?P<kept>)(?:-----|---- )?{KEY_HEADER}.*?"
    r"(?:END[A-Z0-9 ]{0,40} PRIVATE KEY(?: BLOCK)? ?-*|Private-MAC: \w+|\Z)",
    rf"(?i)(?P<kept>(?:authorization|cookie){_ASSIGNED}{_QUOTE})[^\r\n\"'\\]+",
    rf"(?i)(?P<kept>bearer[ \t]{{1,9}}){BEARER_VALUE}",
    rf"(?i)(?P<kept>{_SECRET_NAME}{_ASSIGNED}b?\\{{1,3}}\")[^\r\n\"\\]+",
    rf"(?i)(?P<kept>{_SECRET_NAME}{_ASSIGNED}[b$]?(?P<quote>[\"']))"
    r"(?:\\.|(?!(?P=quote))[^\r\n])++",
    rf"(?i)(?P<kept>{_SECRET_NAME}{_ASSIGNED}|--{_SECRET_NAME} )"
    r"(?!(?:null|true|false)\b|[\[{\"']|[b$][\"'])"
    # A quote is part of the value, unless it looks like the end of a string that holds the value.
    r"(?:\\[^nr\"']|[^\s\"'\\]|[\"'](?![\s,;:>)\]}\"'\\]|\Z))++",
    rf"(?P<kept>){TOKEN}",
    # Slack's and Discord's webhooks, curl's --user, a netrc line and Docker's config.json
    r"(?P<kept>hooks\.slack\.com/\w{1,20}/|discord(?:app)?\.com/api/webhooks/)[\w/-]+",
    rf"(?P<kept>{WORD_START}curl [^\r\n]{{0,200}}?(?<= )"
    rf"(?:-u ?|--user ){_QUOTE}[\w.@-]{{0,80}}:){_WORD}",
    rf"(?P<kept>{WORD_START}machine \S{{1,200}} login \S{{1,200}} password ){_WORD}",
    rf"(?P<kept>\"auth{_ASSIGNED}{_QUOTE})[A-Za-z0-9+/=]{{12,}}",
)


def redact(text: str) -> str:
    """The text without the secrets that are recognised, or none of it if that fails."""
    try:
        for rule in _RULES:
            text = re.sub(rule, rf"\g<kept>{REDACTED}", text)
        return hide_passwords(text)
    except Exception:
        return WITHHELD


def reason_for(error: Exception) -> str:
    """Why a job failed, in words that are safe to keep."""
    return redact(str(error) if isinstance(error, OutpostError) else repr(error))
