"""What a client's error means: its status, how long to wait, and how to word it."""

import errno
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from ..core.errors import BurnstoreError, OptionError, access_error
from .secrets import scrub

INSTALL_REMOTE = "Install it with: pip install 'burnstore[remote]'"
_DENIED = "Check your credentials and their permissions"
_UNREACHED = "Check the address and the connection, then try again"
_BY_PROTOCOL = 'Check the URL and storage_options, which may be split as in {"s3": {...}}'


def _answers_in(error: BaseException | None) -> Iterator[tuple[int, Mapping[str, str]]]:
    """Yields the status and headers that an error stems from: aiohttp's, botocore's or httpx's."""
    while error is not None:
        response = getattr(error, "response", None)
        if isinstance(response, dict):
            facts = response.get("ResponseMetadata", {})
            status, headers = facts.get("HTTPStatusCode"), facts.get("HTTPHeaders")
        else:
            status = getattr(error, "status", None) or getattr(response, "status_code", None)
            headers = getattr(error, "headers", None)
        if isinstance(status, int) and status:
            yield status, headers or {}
        error = error.__cause__


def http_status(error: BaseException) -> int | None:
    return next((status for status, _ in _answers_in(error)), None)


def seconds_to_wait(error: BaseException) -> float:
    """Returns how long the server's `Retry-After` says to wait, or else 0."""
    text = next((headers.get("retry-after", "") for _, headers in _answers_in(error)), "")
    with suppress(ValueError, OverflowError):
        return (
            int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    return 0


def may_pass(error: Exception) -> bool:
    """Whether the same request may succeed later."""
    is_lasting = isinstance(error, BurnstoreError | ImportError | NotImplementedError | MemoryError)
    return not is_lasting and _errno_of(error) == errno.EIO


def _errno_of(error: Exception) -> int:
    """A library's error as the system would number it. EIO may pass, and EINVAL is the caller's."""
    status = http_status(error)
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return errno.ENOENT
    if isinstance(error, FileExistsError | IsADirectoryError):
        return errno.EEXIST if isinstance(error, FileExistsError) else errno.EISDIR
    if isinstance(error, PermissionError) or status in (401, 403):
        return errno.EACCES
    if "Credential" in type(error).__name__:  # botocore has none, or only some
        return errno.ENOTCONN
    if status and 400 <= status < 500 and status not in (408, 429):
        return errno.EPROTO
    return errno.EINVAL if isinstance(error, TypeError | ValueError) else errno.EIO


def explain(
    error: Exception, name: str, url: str, options: Mapping[str, Any], doing: str
) -> BurnstoreError:
    """A library's error as one of ours, with no secret in it."""
    number = _errno_of(error)
    reason = scrub(str(error), url, options).strip().partition("\n")[0].rstrip(".")
    if isinstance(error, ImportError):
        is_ours = re.search("fsspec|s3fs|aiohttp|huggingface_hub", reason, re.IGNORECASE)
        hint = INSTALL_REMOTE if is_ours else "Install that package"
        return OptionError(
            f"this URL needs a package that is not installed ({reason})", path=name, hint=hint
        )
    if isinstance(error, NotImplementedError):
        return OptionError(
            f"cannot {doing} at this kind of URL",
            path=name,
            hint="Use a local path, or a URL such as s3://",
        )
    if number == errno.EINVAL:
        return OptionError(f"cannot {doing}: {reason}", path=name, hint=_BY_PROTOCOL)
    if number in (errno.ENOENT, errno.EEXIST, errno.EISDIR):
        result = access_error(number, name, doing)
        if number == errno.ENOENT:
            result.hint = "Check the URL" if doing == "read" else "Check that the bucket exists"
        return result
    if status := http_status(error):
        detail = f" ({reason})" if isinstance(error, OSError) and reason else ""
        reason = f"the server {'refused' if status < 500 else 'failed'} with HTTP {status}{detail}"
    elif number == errno.EIO:
        reason = f"the connection failed ({reason or type(error).__name__})"
    hint = _DENIED if number in (errno.EACCES, errno.ENOTCONN) else _UNREACHED
    if (seconds := seconds_to_wait(error)) > 0:
        hint = f"The server is busy, and says to try again in {seconds:.0f} s"
    result = access_error(OSError(number, reason or os.strerror(number)), name, doing)
    result.hint = hint
    return result
