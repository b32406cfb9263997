"""The names of an upgrade's outputs, where a source's own name with a new ending will not do."""

import re

from ..releases import Release

_UNFIT_FOR_A_NAME = re.compile(r"[^\w.-]")
_WITH_RELEASE = re.compile(r"(.*)\.burn-[0-9]+\.[0-9]+\.bpk", re.DOTALL)


def name_for_part(stem: str, key: str, ending: str) -> str:
    """Names one part of a combined record, as `state.optimizer.bpk`. The rest is `state.bpk`."""
    return ".".join(filter(None, (stem, _UNFIT_FOR_A_NAME.sub("_", key), ending)))


def name_beside_burnpack(stem: str, release: Release | None) -> str:
    """Names the output that lies beside an old burnpack, as `model.burn-0.22.bpk`."""
    return f"{stem}.burn-{release}.bpk"


def without_release(name: str) -> str | None:
    """Returns the name of the old burnpack, for one that `name_beside_burnpack` gave."""
    match = _WITH_RELEASE.fullmatch(name)
    return f"{match[1]}.bpk" if match else None
