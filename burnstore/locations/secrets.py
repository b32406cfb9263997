"""Keeping passwords, signatures and keys out of all that is shown or stored."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

# A password may hold an unescaped slash, which a port is told from by being a number.
_LOGIN = re.compile(r"(\w+)://((?:[^/:@\[]*:(?!\d*/|:)[^@]*@|[^/?@]*@)(?:[^/?]*@)?)")
_QUERY = re.compile(
    r"(https?://[^?#]*)([?#].*?)(?=::\w+://|$)|()(\?[^?/]*=.*?)(?=::\w+://|$)", re.I
)
_URL_IN_TEXT = re.compile(r"\w+://[^\s'\"]+")
_NAMES_A_CONTAINER = ("abfs", "abfss", "az", "wasb", "wasbs")  # as in container@account
_PUBLIC_OPTIONS = (
    *("endpoint_url", "endpoint", "host", "region_name", "profile", "account_name", "project"),
    *("addressing_style", "signature_version", "cache_dir"),
)
# The parameters with which S3, Google Cloud and CloudFront sign a URL, and then Azure's.
_SIGNING = re.compile(
    "x-(amz|goog)-.*|signature|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid", re.I
)
_AZURE_SIGNING = re.compile("sig|s[eiprstv]|sip|spr|srt|ses|sdd|sk(oid|tid|[estv])|s[au]+oid|scid")
_SHORTEST_SECRET = 4


def login_of(url: str) -> str:
    """Returns the name and password that follow a URL's protocol, with their `@`, or nothing."""
    if not (login := _LOGIN.match(url)):
        return ""
    return "" if login[1] in _NAMES_A_CONTAINER and ":" not in login[2] else login[2]


def without_secrets(url: str) -> str:
    """The URL without its login and its query."""
    shown = _LOGIN.sub(lambda found: found[0].removesuffix(login_of(found[0])), url)
    return _QUERY.sub(r"\1", shown)


def choosing_parameters(text: str) -> list[str]:
    """Returns the parameters of a query that may choose the file, which a signature's do not."""
    parameters = text.partition("?")[2].partition("#")[0].split("&")
    is_azures = any(each.startswith("sig=") for each in parameters)

    def signs(name: str) -> bool:
        return bool(_SIGNING.fullmatch(name) or (is_azures and _AZURE_SIGNING.fullmatch(name)))

    return [each for each in parameters if each and not signs(each.partition("=")[0])]


def public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the storage options that cannot be secret: switches, numbers and the server."""
    kept: dict[str, Any] = {}
    for key, value in options.items():
        if isinstance(value, Mapping):
            kept[key] = public_options(value)
        elif isinstance(value, int | float | None):
            kept[key] = value
        elif key in _PUBLIC_OPTIONS:
            kept[key] = without_secrets(str(value))
    return kept


def _secrets_in_url(url: str) -> Iterator[str]:
    for _, login in _LOGIN.findall(url):
        yield from login[:-1].split(":", 1)
    for query in _QUERY.finditer(url):
        yield from (pair.split("=", 1)[-1] for pair in (query[2] or query[4])[1:].split("&"))


def _secrets_in(value: object, is_public: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _secrets_in(inner, key in _PUBLIC_OPTIONS)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets_in(inner)
    elif isinstance(value, bytes):
        yield value.decode(errors="replace")
    elif isinstance(value, str):
        yield from _secrets_in_url(value) if is_public else (value, *value.split())


def scrub(text: str, url: str, options: Mapping[str, object]) -> str:
    """Another library's message without any part of the URL or its options that may be secret."""
    secrets = {*_secrets_in_url(url), *_secrets_in(options)}
    spellings = {
        spelling
        for each in secrets
        for spelling in (each, unquote(each), quote(each, "", errors="replace"), repr(each)[1:-1])
        if len(spelling) >= _SHORTEST_SECRET
    }
    text = _URL_IN_TEXT.sub(lambda found: without_secrets(found[0]), text)
    for spelling in sorted(spellings, key=len, reverse=True):
        text = text.replace(spelling, "***")
    return text
