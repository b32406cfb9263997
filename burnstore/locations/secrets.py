"""Keeping passwords, signatures and keys out of all that is shown or stored."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

# A password may hold an unescaped slash, which a port is told from by being a number.
_LOGIN = re.compile(r"(\w+)://((?:[^/:@\[]*:(?!\d*/|:)[^@]*@|[^/?@]*@)(?:[^/?]*@)?)")
_QUERY = re.compile(
    r"(https?://[^?#]*)([?#].*?)(?=::\w+://|$)|()(\?[^?/]*=.*?)(?=::\w+://|$)", re.I
)
_URL_IN_TEXT = re.compile(r"\w+://[^\s'\"]+")
_NAMES_A_CONTAINER = ("abfs", "abfss", "az", "wasb", "wasbs")  # as in container@account
_PUBLIC_OPTIONS = ("endpoint_url", "endpoint", "host", "region_name", "profile")
_SHORTEST_SECRET = 4


def without_secrets(url: str) -> str:
    """The URL without its login and its query."""

    def keep_container(login: re.Match[str]) -> str:
        is_container = login[1] in _NAMES_A_CONTAINER and ":" not in login[2]
        return login[0] if is_container else f"{login[1]}://"

    return _QUERY.sub(r"\1", _LOGIN.sub(keep_container, url))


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
