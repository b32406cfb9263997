"""A learning-rate scheduler's state, between a record's bare value and the scalars of Burn 0.22.

Burn 0.22 looks up the key that its scheduler knows, ignores every other, and starts the schedule
afresh without a word if that key is missing. Every counter carries over as it is: one that Burn
0.14 wrote is a step ahead of a later release's, and so was the rate that its run had reached.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from ..core.checkpoint import Checkpoint, Scalar, Signed
from ..core.errors import ConversionError, OptionError, listing
from ..core.record import Node
from ..core.releases import Release


@dataclass(frozen=True)
class Scheduler:
    key: str
    since: int
    """The first minor release whose record is this value alone."""
    counts: range | None = None
    """What its counter can hold, where the value is not a rate."""


BARE_SINCE = 15
_USIZE = range(1 << 64)
_SCHEDULERS = {
    "linear": Scheduler("remaining_iters", BARE_SINCE, _USIZE),
    "cosine": Scheduler("current_iter", BARE_SINCE, _USIZE),
    "exponential": Scheduler("previous_lr", BARE_SINCE),
    "noam": Scheduler("step", 13, range(1 << 53)),
    "step": Scheduler("iter_idx", 16, range(-1, 1 << 31)),
}
KINDS = ("constant", *_SCHEDULERS, "composed")
_COMPOSED_SINCE = 19
_COMPOSABLE = {"Linear": "linear", "Cosine": "cosine", "Exponential": "exponential", "Noam": "noam"}
# Burn 0.13 and 0.14 stored the settings beside the state: the kind, and the state's place.
_TUPLES = {2: ("exponential", 0), 3: ("linear", 2), 5: ("cosine", 4)}
_TAGS: dict[str, type[Scalar]] = {"noam": float, "step": Signed}
_BY_KEY = {scheduler.key: kind for kind, scheduler in _SCHEDULERS.items()}

Readings = dict[str, Scalar]
"""Each kind of scheduler that could have written a value, with what it meant by it."""


@dataclass(frozen=True)
class State:
    readings: Readings
    parts: list[Readings] | None = None
    """The schedulers inside a composed one."""

    @property
    def kinds(self) -> list[str]:
        return ["composed"] if self.parts is not None else list(self.readings) or ["constant"]


def parse_kind(given: object) -> str:
    if (kind := str(given).lower()) not in KINDS:
        raise OptionError(f"{given!r} is no value of --lr-schedule", hint=f"Use {', '.join(KINDS)}")
    return kind


def _possible(readings: Mapping[str, Node]) -> Readings:
    found = {}
    for kind, value in readings.items():
        counts = _SCHEDULERS[kind].counts
        if isinstance(value, bool) or not isinstance(value, int | float):
            continue
        if counts is None:
            found[kind] = float(value)
        elif value % 1 == 0 and int(value) in counts:
            found[kind] = int(value)
    if not found:
        raise _foreign()
    return found


def _foreign() -> ConversionError:
    return ConversionError(
        "this is not the state of a scheduler that Burn's records can hold",
        hint="Keep it in the format that it has",
    )


def in_record(item: Node, release: Release, is_bincode: bool) -> State:
    if item is None:
        return State({})
    if isinstance(item, list):
        kind, place = _TUPLES[len(item)]
        return State(_possible({kind: item[place]}))
    if isinstance(item, dict):
        try:
            parts = [{_COMPOSABLE[k]: v for k, v in part.items()} for part in item["schedulers"]]
        except (KeyError, TypeError, AttributeError):
            raise _foreign() from None
        return State({}, list(map(_possible, parts)))
    if isinstance(item, float):
        return State(_possible({"exponential": item}))
    readings = {k: item for k, s in _SCHEDULERS.items() if s.counts and s.since <= release.minor}
    if is_bincode and "step" in readings:  # the only signed counter, so the only zigzag one
        readings["step"] = item >> 1 ^ -(item & 1)
    return State(_possible(readings or {"noam": item}))


def in_scalars(scalars: Mapping[str, Scalar]) -> State:
    own: dict[str, Scalar] = {}
    parts: dict[str, dict[str, Scalar]] = {}
    unknown = False
    for name, value in scalars.items():
        match name.split("."):
            case ["0", key] if key in _BY_KEY:
                own[_BY_KEY[key]] = value
            case ["0", index, key] if _BY_KEY.get(key) in _COMPOSABLE.values():
                parts.setdefault(index, {})[_BY_KEY[key]] = value
            case _:
                unknown = True
    indices = list(map(str, range(len(parts))))
    if unknown or (parts and (own or parts.keys() != set(indices))):
        raise ConversionError(
            "no record can hold this schedule, which has parameter groups, or is sequential, or is"
            f" composed in a way that came with Burn 0.22: {listing(scalars)}",
            hint="Keep it as a burnpack",
        )
    if parts:
        return State({}, [_possible(parts[index]) for index in indices])
    return State(_possible(own) if own else {})


def narrowed(state: State, named: str | None) -> State:
    """Refuses a name that the state contradicts."""
    if named is None:
        return state
    if named not in state.kinds:
        raise ConversionError(
            f"--lr-schedule is {named}, but this is the state of the"
            f" {' or '.join(state.kinds)} scheduler",
            hint="Name that scheduler, or drop --lr-schedule",
        )
    return State({named: state.readings[named]}) if state.readings else state


def as_scalars(state: State) -> dict[str, Scalar]:
    """Where the kind is not known, every key that it could need. Group 0 is the default."""
    scalars: dict[str, Scalar] = {}
    nested = {f"0.{index}": part for index, part in enumerate(state.parts or ())}
    for prefix, readings in {"0": state.readings, **nested}.items():
        for kind, value in readings.items():
            scalars[f"{prefix}.{_SCHEDULERS[kind].key}"] = _TAGS.get(kind, type(value))(value)
    return scalars


def as_item(state: State, release: Release, is_bincode: bool) -> Node:
    if state.parts is not None:
        if release.minor < _COMPOSED_SINCE:
            raise _too_old(state, release, _COMPOSED_SINCE)
        return {"schedulers": [{k.title(): v for k, v in part.items()} for part in state.parts]}
    if not state.readings:
        return None
    values = set()
    for kind, value in state.readings.items():
        if release.minor < _SCHEDULERS[kind].since and len(state.readings) == 1:
            raise _too_old(state, release, _SCHEDULERS[kind].since)
        zigzag = is_bincode and kind == "step"
        values.add(int(value) << 1 ^ int(value) >> 63 if zigzag else value)
    # A step scheduler's record is beyond an older release whichever way it is spelled.
    unreadable = any(release.minor < _SCHEDULERS[k].since for k in state.readings if k != "step")
    if len(values) > 1 or unreadable:
        raise ConversionError(
            "the record does not tell which scheduler wrote it, and here that matters",
            hint=f"Pass --lr-schedule with one of {', '.join(state.kinds)}",
        )
    return values.pop()


def _too_old(state: State, release: Release, since: int) -> ConversionError:
    return ConversionError(
        f"the state of the {state.kinds[0]} scheduler cannot be written for Burn {release}",
        hint=f"Choose --burn 0.{since} or later",
    )


def notice_changes(state: State, source: Checkpoint) -> None:
    """What could make the schedule go on otherwise in Burn 0.22."""
    if len(state.readings) > 1:
        source.notices.add(
            "the record does not tell which scheduler wrote it, so its counter was written for each"
            f" of {', '.join(state.kinds)}, and Burn takes its own; --lr-schedule names one"
        )
    if any("cosine" in readings for readings in state.parts or [state.readings]):
        source.notices.add(
            "after `num_iters` steps a cosine schedule used to jump back to its first rate; in Burn"
            " 0.22 it follows the cosine back up"
        )
    notice_lost_settings(source)


def notice_lost_settings(source: Checkpoint) -> None:
    if source.record and isinstance(source.record.item, list):
        source.notices.add(
            "Burn now takes a scheduler's rates and length from its config and not from the record:"
            " resume with the config that this run had"
        )
