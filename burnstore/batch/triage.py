"""Which files a batch may pass over, and which ought to have been checkpoints."""

import re
import zlib
from contextlib import closing, suppress

from ..checkpoint.facts import Format
from ..core.errors import BurnstoreError, FormatError, NotACheckpointError, damaged
from ..formats.detection import HEAD, detect
from ..locations.base import Location
from ..pipeline.index import read_index
from ..pipeline.job import Job
from ..streams import gzip
from ..streams.text import decode_text
from ..training.recognition import promises_checkpoint, suggests_checkpoint

NO_WEIGHTS = "this is a Hugging Face Trainer's own state, which holds no weights"
_ERROR_PAGE = re.compile(
    r"""\s*(
        <[!?a-z][^\0\ufffd]*>
        | \{\s*"(error|errors|message|detail)"\s*:
        | (?![{\[])[\t -~]{0,200}\b(error|not\ found|denied|forbidden|unauthori[sz]ed|invalid
            |expired|restricted|too\ many\ requests|bad\ gateway|unavailable)\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def why_not_a_checkpoint(file: Location, job: Job) -> str | None:
    """Why a batch may pass over a file: None for a checkpoint, even a damaged or a wiped one."""
    if promises_checkpoint(file.basename):
        return None
    with suppress(BurnstoreError):
        try:
            read_index(file, job).close()
        except NotACheckpointError as error:
            return excuse(file, error)
    return None


def excuse(file: Location, error: NotACheckpointError) -> str:
    """Why a file that is no checkpoint may be passed over. Raises if it should have been one."""
    if promises_checkpoint(file.basename):
        raise error
    if suggests_checkpoint(file.basename):
        head = _head(file)
        if not head:
            raise error
        if not head.strip(b"\0"):
            raise damaged("it has only zeros where a checkpoint would begin", path=file.name)
        if _ERROR_PAGE.match(decode_text(head)):
            raise FormatError(
                "this is a web page or a server's error message, not a checkpoint",
                path=file.name,
                hint="A download probably failed: fetch the raw file again",
            )
    return error.cause


def is_pytorchs(file: Location) -> bool:
    """Whether the file begins as those of `torch.save` do."""
    try:
        return detect(_head(file)) is Format.PT
    except BurnstoreError:
        return False


def _head(file: Location) -> bytes:
    """The first bytes, from inside the gzip if there is one."""
    with closing(file.open()) as source:
        head = bytes(source.read(0, HEAD))
    if head.startswith(gzip.MAGIC):
        with suppress(zlib.error):
            return zlib.decompressobj(wbits=31).decompress(head, HEAD)
    return head
