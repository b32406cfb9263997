"""Which files a batch may pass over, and which ought to have been checkpoints."""

import re
import zlib
from contextlib import closing, suppress

from ..checkpoint.facts import Format
from ..core.errors import BurnstoreError, FileAccessError, FormatError, NotACheckpointError, damaged
from ..core.folding import exact_glob
from ..core.messages import Message
from ..formats.detection import HEAD, detect
from ..locations.base import Location
from ..pipeline.job import Job
from ..streams import gzip
from ..streams.text import decode_text
from ..training.recognition import promises_checkpoint, suggests_checkpoint

NO_WEIGHTS = "this is a Hugging Face Trainer's own state, which holds no weights"
METRIC = "this is a log of Burn's Learner"
# Compiled on first use, as most batches meet no such file.
_ERROR_PAGE = r"""(?ix)\s*(
        <[!?a-z][^\0\ufffd]*>
        | \{\s*"(error|errors|message|detail)"\s*:
        | (?![{\[])[\t -~]{0,200}\b(error|not\ found|denied|forbidden|unauthori[sz]ed|invalid
            |expired|restricted|too\ many\ requests|bad\ gateway|unavailable)\b
    )"""
_BURNS_ENDING = re.compile(r"\.(bpk|mpk|bin|json)(\.gz)?$(?<!\.index\.json)", re.IGNORECASE)
_JSON_ENDINGS = (".json", ".json.gz")
_JSON_ENVELOPE = re.compile(r'"(float|settings|item)"\s*:')
_LONGEST_WRAPPER = 16 << 20
# The start of a record in bincode, of one in MessagePack, and of a burnpack.
_WRAPPED = re.compile(
    rb"(\x03f32|\x03f64|\x13half::binary16::f16|\x12half::bfloat::bf16)[\x02-\x13][\w:]+.{1,3}burn"
    rb"|[\x82\x83]\xa8metadata\x85\xa5float|NRUB\x01\0.{4}[\xa1-\xa4].tensors",
    re.DOTALL,
)
# These embed or collect files that exist elsewhere: ELF, WebAssembly, Mach-O, PE, ar and tar.
_PROGRAM_OR_ARCHIVE = re.compile(
    rb"\x7fELF|\0asm|\xcf\xfa\xed\xfe|MZ\x90\0|MZx\0|!<arch>|.{257}ustar", re.DOTALL
)


def why_not_a_checkpoint(file: Location, job: Job) -> str | None:
    """Why a batch may pass over a file: None for a checkpoint, even a damaged or a wiped one."""
    if job.policy.upgrades and (reason := why_not_burns(file)):
        return reason
    if promises_checkpoint(file.basename):
        return None
    from ..pipeline.index import read_index

    with suppress(BurnstoreError):
        try:
            read_index(file, job).close()
        except NotACheckpointError as error:
            return excuse(file, error)
    return None


def why_unreadable(file: Location) -> str | None:
    """Says why a file may be passed over, if its first bytes show that no reader would take it."""
    if promises_checkpoint(file.basename):
        return None
    with closing(file.open()) as source:
        head = bytes(source.read(0, HEAD))
    try:
        if not head.startswith(gzip.MAGIC):  # which the reader must judge, as it may be broken
            detect(head)
    except NotACheckpointError as error:
        error.path = file.name
        return excuse(file, error)
    except FormatError:  # the reader says that better
        return None
    return None


def why_not_burns(file: Location) -> str | None:
    """Says why a file is none of Burn's own checkpoints, if its first bytes or its name show it.

    One that may be Burn's is left to the reader, which says what is wrong with it.
    """
    name, head = file.basename, b""
    try:
        format = detect(head := _head(file))
    except FileAccessError:
        return None
    except NotACheckpointError as error:
        with suppress(FormatError):
            if _is_named_as_burns(name):
                return excuse(file, error)
            _refuse_wrapped_record(file)
            return error.cause
        return None
    except FormatError as error:
        is_pointer = head.startswith(b"version https://git-lfs")
        return error.cause if is_pointer and not _is_named_as_burns(name) else None
    if not format.is_burns:
        return "it is not in one of Burn's own formats"
    # The start of any JSON with a key "metadata" looks like that of a record.
    is_other_json = format is Format.JSON and not _JSON_ENVELOPE.search(decode_text(head))
    return (
        "this is not a Burn record" if is_other_json and not name.endswith(_JSON_ENDINGS) else None
    )


def _is_named_as_burns(name: str) -> bool:
    return suggests_checkpoint(name) and _BURNS_ENDING.search(name) is not None


def _refuse_wrapped_record(file: Location) -> None:
    """Raises if a program has put a header of its own before a checkpoint."""
    is_likely = suggests_checkpoint(file.basename)
    start = _head(file, _LONGEST_WRAPPER if is_likely else _LONGEST_WRAPPER >> 5)
    if (b"::record::" not in start and b"NRUB" not in start) or _PROGRAM_OR_ARCHIVE.match(start):
        return
    if found := _WRAPPED.search(start, 1):
        raise FormatError(
            "a Burn checkpoint begins here, behind a header that only its own program can read",
            path=file.name,
            offset=found.start(),
            hint=Message(
                "Save the checkpoint's bytes as a file of their own and convert that, or leave"
                " this file out with {skip}",
                skip=exact_glob(file.basename),
            ),
        )


def excuse(file: Location, error: NotACheckpointError) -> str:
    """Why a file that is no checkpoint may be passed over. Raises if it should have been one."""
    _refuse_wrapped_record(file)
    if promises_checkpoint(file.basename):
        raise error
    if suggests_checkpoint(file.basename):
        head = _head(file)
        if not head:
            raise error
        if not head.strip(b"\0"):
            raise damaged("it has only zeros where a checkpoint would begin", path=file.name)
        if re.match(_ERROR_PAGE, decode_text(head)):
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


def _head(file: Location, size: int = HEAD) -> bytes:
    """The first bytes, from inside the gzip if there is one."""
    with closing(file.open()) as source:
        head = bytes(source.read(0, size))
    if head.startswith(gzip.MAGIC):
        with suppress(zlib.error):
            return zlib.decompressobj(wbits=31).decompress(head, size)
    return head
