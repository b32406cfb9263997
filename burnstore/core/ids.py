"""Parameter ids: a u64 in a burnpack, and text in a record."""

import re
from collections.abc import Iterable
from operator import index
from typing import SupportsIndex

from .._codec import decode_id, encode_id
from .errors import OptionError

ParamId = int | str
"""An id as its file gave it, so that a record gets the same text back."""

_BASE32 = re.compile("[0-9a-vA-V]{2,13}")


def checked_id(given: object, tensor: str | None = None) -> int:
    """A caller's id as an int. Refuses what no file could hold."""
    if not isinstance(given, int | SupportsIndex) or not 0 <= index(given) < 1 << 64:
        cause = f"the id {given!r} is not a u64"
        raise OptionError(cause, tensor=tensor, hint="Give a whole number from 0 to 2**64 - 1")
    return index(given)


def hashed_id(seed: bytes) -> int:
    """An id made from bytes. Outputs hold such ids, so the hash must never change."""
    return hashed_ids(b"", [seed])[0]


def hashed_ids(salt: bytes, seeds: Iterable[bytes]) -> list[int]:
    """The `hashed_id` of the salt followed by each seed."""
    import hashlib

    salted, digests = hashlib.blake2b(salt, digest_size=8).copy, bytearray()
    for seed in seeds:
        state = salted()
        state.update(seed)
        digests += state.digest()
    return memoryview(digests).cast("Q").tolist()


def id_value(param_id: ParamId) -> int:
    """Base32 is decoded. Other text, such as a UUID, is hashed: Burn promises no fixed hash."""
    if isinstance(param_id, int):
        return param_id
    if (usual := decode_id(param_id)) is not None:
        return usual
    if _BASE32.fullmatch(param_id):
        length, spare = divmod(5 * len(param_id), 8)
        bits = int(param_id, 32)
        if spare < 5 and not bits & ((1 << spare) - 1):
            return int.from_bytes((bits >> spare).to_bytes(length, "big"), "little")
    return hashed_id(param_id.encode())


def id_text(param_id: ParamId) -> str:
    return param_id if isinstance(param_id, str) else encode_id(param_id)
