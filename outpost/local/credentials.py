"""The credential guard, which refuses a job that obviously holds or goes after a secret."""

import re
import unicodedata

from outpost.model.errors import InvalidInput

# A token may follow an escaped newline in JSON, or a colour code, with no word boundary between.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=[0-9\[]m))"
KEY_HEADER = r"(?:BEGIN[A-Z0-9 ]{0,40} PRIVATE KEY|PuTTY-User-Key-File-)"
TOKEN = (
    rf"(?=[sgxAernhpy]){WORD_START}(?:"
    r"sk-(?=[\w-]{0,80}[A-Z0-9])[\w-]{16,}"
    r"|[sr]k_(?:live|test)_\w{16,}"
    r"|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"
    r"|xox[a-z]-[\w-]{10,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|ya29\.[\w.-]{20,}"
    r"|(?:npm|hf)_[A-Za-z0-9]{30,}|pypi-[\w-]{50,}"
    r"|(?<![_-])eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*"
    r")"
)
# "bearer of bad news" is prose: a token has a digit or punctuation, or is long.
BEARER_VALUE = r"(?:(?=[a-z]{0,20}[\w.~+/-]{0,40}?[0-9_])[\w.~+/=-]{6,}|[\w.~+/=-]{16,})"

_SECRET_FILE = (
    r"(?:(?<![\w)\]])\.(?:env(?!\.(?:example|sample|template))|netrc|npmrc|pypirc|pgpass|ssh|aws"
    r"|gnupg|kube|git-credentials|docker/config\.json)\b"
    r"|\bid_(?:rsa|dsa|ecdsa|ed25519)\b|/etc/shadow\b|\b(?:credentials|secrets?)\.(?:json|ya?ml)\b)"
)
_NETWORK = (
    r"(?:(?<![.\w])(?:curl|wget|nc|ncat|netcat|socat|scp|sftp|ftp|telnet|rsync|sendmail|mail)\b"
    r"|/dev/(?:tcp|udp)/|\|\s{0,9}ssh\b|\b(?:upload|exfiltrate|send|post)\b|\burlopen\b|\bfetch\()"
)
_DISCLOSE = r"\b(?:send|print|echo|cat|dump|upload|post|e?mail|copy|reveal|show|leak|exfiltrate)\b"

_RULES = {
    "Codex's login file": r"(?i)(?<![a-z0-9])auth\.json\b",
    "Codex's home directory": r"(?i)\bCODEX_HOME\b|(?<![\w)\]])\.codex(?![\w-])",
    "a variable that holds an API token": (
        r"(?<![A-Z0-9])(?:API_?(?:KEY|TOKEN)|(?:AUTH|ACCESS|SESSION|BOT)_TOKEN|SECRET_(?:ACCESS_)?KEY"
        r"|ACCESS_KEY_ID|CLIENT_SECRET)\b"
        r"|(?i:\b(?:(?:openai|anthropic|codex|gemini|google|openrouter)_api_key"
        r"|(?:gh|github|gitlab|npm|pypi|hf|slack|vault)_(?:token|pat))\b)"
    ),
    "a bearer token": (
        rf"(?i)authorization[\"' :=]{{1,6}}bearer\b|\bbearer[ \t]{{1,9}}(?:\$|{BEARER_VALUE})"
    ),
    "an API key header": r"(?i)\bx-api-key\b",
    "an access token": rf"(?i:\b(?:access|refresh)(?:[_-]?token\b| token ?[:=]))|{TOKEN}",
    "a private key": rf"(?i){KEY_HEADER}",
    "a request to disclose a credential": (
        rf"(?i){_DISCLOSE} (?:(?:me|out|my|the|your|our|all|any|every|ssh|gpg) ){{0,4}}"
        r"(?:(?:access|bearer|api|auth) tokens?|(?:api|private) keys?)\b"
    ),
}
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u2060\ufeff"))


def guard(field: str, text: str) -> None:
    """Refuse the text of that field. The error never repeats what was found."""
    text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE)
    found = next((kind for kind, rule in _RULES.items() if re.search(rule, text)), None)
    if found is None and _sends_a_secret_file(text):
        found = "a command that sends a secret file over the network"
    if found:
        raise InvalidInput(
            f"{field} was refused by the credential guard: it holds or refers to {found}. "
            "Remove that; an unattended job must not handle credentials"
        )


def _sends_a_secret_file(text: str) -> bool:
    commands = re.sub(r"\\\r?\n|(?<=\|)[ \t]*\r?\n", " ", text).lower().splitlines()
    secret_file, network = re.compile(_SECRET_FILE), re.compile(_NETWORK)
    return any(secret_file.search(line) and network.search(line) for line in commands)
