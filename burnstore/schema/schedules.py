"""The types that bincode has for the state of each of Burn's schedulers."""

from ..checkpoint.record import Node
from ..checkpoint.types import EnumType, Items, Struct, Type, Unit, Value, Vec
from ..releases import RELEASES, SCHEDULED_SINCE, Release

# Bincode's types for each state. A step scheduler's signed count looks like any other.
_COUNT, _RATE = Value("usize"), Value("f64")
STEP_COUNT = Value("i32")

_PARTS = (("Linear", _COUNT), ("Cosine", _COUNT), ("Exponential", _RATE), ("Noam", _COUNT))

_COMPOSED = Struct("ComposedLrScheduler", (("schedulers", Vec(EnumType("LrScheduler", _PARTS))),))

_WITH_SETTINGS = {
    len(items): Items(items, "tuple")
    for items in ((_RATE, _RATE), (_RATE, _RATE, _COUNT), (_RATE, _RATE, _RATE, _COUNT, _COUNT))
}


def scheduler_types(release: Release) -> list[Type]:
    """Lists what a release's bincode may hold. A development build has the next release's stamp."""
    types: list[Type] = [Unit(), _COUNT, _RATE]
    if RELEASES.get(release.minor - 1, release).stores_schedule_settings:
        types += _WITH_SETTINGS.values()
    return types + [_COMPOSED] * (release.minor >= SCHEDULED_SINCE["composed"])


def scheduler_type(item: Node) -> Type:
    """Returns the types of a scheduler that was read from a named record."""
    if isinstance(item, dict | list):
        return _COMPOSED if isinstance(item, dict) else _WITH_SETTINGS[len(item)]
    if not isinstance(item, int):
        return Unit() if item is None else _RATE
    return _COUNT if item >= 0 else STEP_COUNT
