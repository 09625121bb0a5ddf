"""Hiding the passwords in URLs, also those typed without percent-encoding."""

import re

HIDDEN = "***"

_SECRET_OPTION = r"([?&][\w.-]{0,40}(?:password|passwd|pass|pwd|secret|token)=)"
_OPTION_IN_TEXT = re.compile(_SECRET_OPTION + r"(?:(?!&\w+=)\S)+", re.IGNORECASE)
_OPTION_IN_URL = re.compile(_SECRET_OPTION + ".*", re.IGNORECASE | re.DOTALL)

# Lengths are bounded so that a long line takes linear time.
_CREDENTIALS_IN_TEXT = re.compile(
    r"""
    (?P<kept>://[^\s:/\[]{0,256}(?<!['"]):)
        (?: \S{0,2048}                           # a password may hold "@", so take the last one
          | (?!\d+\b) [^\n@]{1,128} (?:@\S{0,128})? )  # or spaces, unless this is only a port
        (?=@)
    | (?P<scheme>://) [^\s:/]{1,2048} (?=@)      # a lone name is often a token
    """,
    re.VERBOSE,
)
_WEB_PORT = re.compile(r"://[\w.-]+:\d+/")


def hide_passwords(text: str) -> str:
    """Hide the password of every URL in a piece of text."""
    if "://" not in text:
        return text
    text = _OPTION_IN_TEXT.sub(rf"\1{HIDDEN}", text)
    return _CREDENTIALS_IN_TEXT.sub(_hide_credentials, text) if "@" in text else text


def _hide_credentials(match: re.Match[str]) -> str:
    if match.string.endswith(("http", "https"), 0, match.start()) and _WEB_PORT.match(match[0]):
        return match[0]  # The "@" is in a path, as in http://web:8000/users/@me.
    return (match["kept"] or match["scheme"]) + HIDDEN


def redact(url: str) -> str:
    """One URL, fit to be shown. Whatever may be a password is hidden, however malformed it is."""
    scheme = re.match(r"\s*[\w+.-]+://", url)
    start = scheme.end() if scheme else 0
    at = url.rfind("@")
    option = _OPTION_IN_URL.search(url)
    # An unescaped "&" may be part of a password, so nothing after such an option is shown.
    shown = url[: option.end(1)] + HIDDEN if option else url
    if at < start or url.startswith("unix:///"):
        return shown
    user = re.match(r"[^:/?@]*:", url[start:at])
    if option and option.start() < at:
        # Either the "@" is in the option's value or the option is in a password.
        return url[:start] + HIDDEN
    return url[:start] + (user[0] if user else "") + HIDDEN + shown[at:]
