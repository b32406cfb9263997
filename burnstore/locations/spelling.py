"""The parts of a URL. It is split once, as given, so no name from a listing is read as syntax."""

import re
from typing import NamedTuple

from .secrets import login_of, without_secrets

WEB = ("http", "https")
_S3 = ("s3", "s3a")
_STORES = (*_S3, "gs", "gcs", "az", "abfs", "abfss", "memory")
_ARCHIVES = ("zip", "tar", "libarchive", "dir", "reference")
_HEAD = re.compile(r"(?:\w+::)*([^:]+)://")
_VERSION = re.compile(r"\?(versionId|generation)=[^&]*")
# In a store, `?` is a character like any other, unless a version or a secret follows it.
_STORE_QUERY = re.compile(
    r"\?([^?/]*&)?"
    r"(versionId|generation|sig|signature|(\w+_)?(token|secret|password)|x-(amz|goog)-[\w-]+)=",
    re.IGNORECASE,
)


class UrlParts(NamedTuple):
    head: str
    """As in `s3://` or `simplecache::s3://`."""
    login: str
    path: str
    """With the bucket or the host."""
    query: str
    chain: str
    """What holds an archive, as in `zip://model.bpk::s3://bucket/all.zip`, from the colons on."""

    @property
    def whole(self) -> str:
        return "".join(self)

    @property
    def shown(self) -> str:
        return self.head + self.path + without_secrets(self.chain)

    @property
    def protocol(self) -> str:
        """The one protocol of a URL that is no chain, or else a text that is none."""
        return self.head.removesuffix("://") + self.chain

    @property
    def is_web(self) -> bool:
        return self.protocol in WEB

    @property
    def is_s3(self) -> bool:
        return self.protocol in _S3

    @property
    def is_store(self) -> bool:
        return self.protocol in _STORES

    @property
    def is_literal(self) -> bool:
        """Whether `a//b` and `a/./b` are other files than `a/b`."""
        return self.is_web or self.is_store

    @property
    def names_a_version(self) -> bool:
        return self.is_store and bool(_VERSION.fullmatch(self.query))


def _split_at(pattern: str | re.Pattern[str], text: str) -> tuple[str, str]:
    found = re.search(pattern, text)
    return (text[: found.start()], text[found.start() :]) if found else (text, "")


def split_url(url: str) -> UrlParts:
    head = _HEAD.match(url)
    assert head
    protocol, rest, chain = head[1], url[head.end() :], ""
    if protocol not in (*WEB, *_STORES):
        rest, chain = _split_at("::" if protocol in _ARCHIVES else r"::\w+://", rest)
    login = login_of(f"{protocol}://{rest}")
    start = "[?#]" if protocol in WEB else _STORE_QUERY if protocol in _STORES else r"\?[^?/]*="
    return UrlParts(head[0], login, *_split_at(start, rest[len(login) :]), chain)
