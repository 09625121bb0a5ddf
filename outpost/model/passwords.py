"""Hiding the passwords in URLs, also those typed without percent-encoding."""

import re

HIDDEN = "***"

_SECRET_OPTION = r"([?&][\w.-]{0,40}(?:password|passwd|pass|pwd|secret|token)=)"
_OPTION_IN_TEXT = re.compile(_SECRET_OPTION + r"(?:(?!&\w+=)\S)+", re.IGNORECASE)
_OPTION_IN_URL = re.compile(_SECRET_OPTION + ".*", re.IGNORECASE | re.DOTALL)

# A password may hold "@", so it runs to the last one of the word.
_WORD_TO_LAST_AT = re.compile(r"(?<!\S)\S+(?=@)")
# In http://web:8000/users/@me, the colon starts a port.
_USER = re.compile(r"""://(?!(?:(?<=http://)|(?<=https://))[\w.-]+:\d+/)[^\s:/\[]*+(?<!['"]):""")
_LONE_NAME = re.compile(r"://[^\s:/]+(?=@)")  # often a token
_SPACED_PASSWORD = re.compile(r"(://[^\s:/\[]*+:)(?!\d+\b)[^\n@]{1,128}(?=@)")


def hide_passwords(text: str) -> str:
    """Hide the password of every URL in a piece of text, in time linear in its length."""
    if "://" not in text:
        return text
    text = _OPTION_IN_TEXT.sub(rf"\1{HIDDEN}", text)
    if "@" not in text:
        return text
    text = _LONE_NAME.sub(f"://{HIDDEN}", text)
    text = _SPACED_PASSWORD.sub(rf"\1{HIDDEN}", text)
    return _WORD_TO_LAST_AT.sub(_hide_after_user, text)


def _hide_after_user(word: re.Match[str]) -> str:
    user = _USER.search(word[0])
    return word[0][: user.end()] + HIDDEN if user else word[0]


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
