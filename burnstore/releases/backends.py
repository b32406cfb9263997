"""What each release's backends make of quantized weights, and which releases have LoRA."""

from . import RELEASES, Release

FIRST_WITH_LORA = RELEASES[22]

# By release and bits, the backends that the conformance tests load and run such weights on.
_SEEN_TO_RUN = {(21, 8): ("NdArray",), (22, 8): ("Flex",), (22, 4): ("Flex",)}
_SEEN_TO_RUN |= {(23, 8): ("Flex",), (23, 4): ("Flex",)}
_LAST_WITHOUT_NARROW_NDARRAY = 21


def backends_seen(release: Release, bits: int) -> list[str]:
    return list(_SEEN_TO_RUN.get((release.minor, bits), ()))


def ndarray_refuses(release: Release, bits: int) -> bool:
    return bits < 8 and release.minor <= _LAST_WITHOUT_NARROW_NDARRAY
