"""A learning-rate scheduler's state, between a record's bare value and the scalars of Burn 0.22.

Burn 0.22 looks up the key that its scheduler knows, ignores every other, and starts the schedule
afresh without a word if that key is missing. Every counter carries over as it is: one that Burn
0.14 wrote is a step ahead of a later release's, and so was the rate that its run had reached.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Literal

from ..checkpoint import Checkpoint, Scalar, Signed
from ..checkpoint.facts import Format, Target
from ..checkpoint.record import Node, Record, name_contents
from ..core.errors import ConversionError, OptionError, counted, listing, unanswered
from ..core.frozen import frozen
from ..core.messages import Message, Use
from ..core.questions import Question
from ..releases import (
    DEFAULT_FOR_RECORDS,
    EARLY_21,
    EARLY_21_STAMP,
    SCHEDULED_SINCE,
    Release,
)
from ..schema.schedules import STEP_COUNT


@frozen
class Scheduler:
    key: str
    counts: range | None = None
    """What its counter can hold, where the value is not a rate."""


Schedule = Literal["constant", "linear", "cosine", "exponential", "noam", "step", "composed"]
_USIZE = range(1 << 64)
_SCHEDULERS = {
    "linear": Scheduler("remaining_iters", _USIZE),
    "cosine": Scheduler("current_iter", _USIZE),
    "exponential": Scheduler("previous_lr"),
    "noam": Scheduler("step", range(1 << 53)),
    "step": Scheduler("iter_idx", range(-1, 1 << 31)),
}
_NAMES = ("constant", *_SCHEDULERS, "composed")
_COMPOSABLE = {"Linear": "linear", "Cosine": "cosine", "Exponential": "exponential", "Noam": "noam"}
# The parts that some releases save alike, as `Linear`, though every release loads them apart.
_CONFUSED = ("linear", "cosine")
# Burn 0.13 and 0.14 stored the settings beside the state: the schedule, and the state's place.
_TUPLES = {2: ("exponential", 0), 3: ("linear", 2), 5: ("cosine", 4)}
_TAGS: dict[str, type[Scalar]] = {"noam": float, "step": Signed}
_BY_KEY = {scheduler.key: schedule for schedule, scheduler in _SCHEDULERS.items()}


_MOST_ANSWERS = 8
Readings = dict[str, Scalar]
"""Each sort of scheduler that could have written a value, with what it meant by it."""


@frozen
class State:
    readings: Readings
    parts: list[Readings] | None = None
    """The schedulers inside a composed one."""

    @property
    def schedules(self) -> list[str]:
        return ["composed"] if self.parts is not None else list(self.readings) or ["constant"]

    @property
    def doubtful_parts(self) -> list[int]:
        """The places of the parts that may be linear or cosine."""
        return [index for index, part in enumerate(self.parts or ()) if len(part) > 1]


def _is_typed_step(checkpoint: Checkpoint) -> bool:
    """Whether a schema has told that the counter is signed, so bincode's zigzag is undone."""
    return checkpoint.schema is not None and checkpoint.schema.root == STEP_COUNT


def state_of(checkpoint: Checkpoint) -> State:
    if not checkpoint.record:
        return _in_scalars(checkpoint.scalars)
    if _is_typed_step(checkpoint):
        return State(_possible({"step": checkpoint.record.item}))
    release = checkpoint.origin.release or DEFAULT_FOR_RECORDS
    if release.minor == EARLY_21.minor and EARLY_21_STAMP.search(checkpoint.origin.stamp or ""):
        release = EARLY_21
    return _in_record(checkpoint.record.item, release, checkpoint.origin.format is Format.BINCODE)


def retarget(checkpoint: Checkpoint, target: Target, named: str | None, insist: bool) -> Checkpoint:
    """The state as `target` holds it. With `insist`, a schedule that is named must be the one."""
    record, to_record = checkpoint.record, target.format.is_record
    if not (record or to_record):
        return checkpoint
    names_parts = bool(named) and set(str(named).split(",")) <= set(_CONFUSED)
    if record and to_record and not isinstance(record.item, int):
        is_tuple = isinstance(record.item, list)
        is_kept = target.keeps_release and not (names_parts and isinstance(record.item, dict))
        if is_kept or (is_tuple and target.release.stores_schedule_settings):
            return checkpoint
    state = state_of(checkpoint)
    if state.doubtful_parts and (names_parts or named in (None, "composed")):
        # A flat file keeps both readings whatever is named, since Burn takes only its own key.
        if to_record:
            state = _with_parts_settled(state, named if names_parts else None)
    elif insist or len(state.schedules) > 1 or named in state.schedules:
        state = _narrow(state, named)
    elif named:
        told = state.schedules[0]
        checkpoint.notices.add(
            Message(
                "{lr_schedule} was not used: the record already shows that its scheduler is {}",
                told,
            )
        )
    if not to_record:
        _notice_changes(state, checkpoint)
        origin, scalars = replace(checkpoint.origin, envelope=None), as_scalars(state)
        return replace(checkpoint, scalars=scalars, origin=origin, record=None, schema=None)
    _notice_lost_settings(checkpoint)
    schema = checkpoint.schema if _is_typed_step(checkpoint) else None
    item = _as_item(state, target.release, target.format is Format.BINCODE and not schema)
    record = replace(record, item=item) if record else Record(item)
    scalars = dict(name_contents(item).values)
    return replace(checkpoint, record=record, scalars=scalars, schema=schema)


def parse_schedule(given: object) -> str:
    """One scheduler, or for a composed one's linear and cosine parts, a list such as "a,b"."""
    schedule = str(given).lower()
    if schedule not in _NAMES and not set(schedule.split(",")) <= set(_CONFUSED):
        raise OptionError(
            Message("{} is not a valid value of {lr_schedule}", repr(given)),
            hint=f"Use {', '.join(_NAMES)}",
        )
    return schedule


def _possible(readings: Mapping[str, Node]) -> Readings:
    found = {}
    for schedule, value in readings.items():
        counts = _SCHEDULERS[schedule].counts
        if isinstance(value, bool) or not isinstance(value, int | float):
            continue
        if counts is None:
            found[schedule] = float(value)
        elif value % 1 == 0 and int(value) in counts:
            found[schedule] = int(value)
    if not found:
        raise _foreign()
    return found


def _foreign() -> ConversionError:
    return ConversionError(
        "this is not the state of a scheduler that Burn's records can hold",
        hint="Keep it in the format that it has",
    )


def _in_record(item: Node, release: Release, is_bincode: bool) -> State:
    if item is None:
        return State({})
    if isinstance(item, list):
        schedule, place = _TUPLES[len(item)]
        return State(_possible({schedule: item[place]}))
    if isinstance(item, dict):
        try:
            parts = [{_COMPOSABLE[k]: v for k, v in part.items()} for part in item["schedulers"]]
        except (KeyError, TypeError, AttributeError):
            raise _foreign() from None
        if release.saves_cosine_as_linear:
            parts = [dict.fromkeys(_CONFUSED, p["linear"]) if "linear" in p else p for p in parts]
        return State({}, list(map(_possible, parts)))
    if isinstance(item, float):
        return State(_possible({"exponential": item}))
    readings = {
        k: item for k, s in _SCHEDULERS.items() if s.counts and SCHEDULED_SINCE[k] <= release.minor
    }
    if is_bincode and "step" in readings:  # the only signed counter, so the only zigzag one
        readings["step"] = item >> 1 ^ -(item & 1)
    return State(_possible(readings or {"noam": item}))


def _in_scalars(scalars: Mapping[str, Scalar]) -> State:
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


def _narrow(state: State, named: str | None) -> State:
    """Takes the state for the named schedule's. Refuses a name that it contradicts."""
    if named is None:
        return state
    if named not in state.schedules:
        raise ConversionError(
            Message(
                "{lr_schedule} is {}, but this is the state of the {} scheduler",
                named,
                " or ".join(state.schedules),
            ),
            hint=Message("Name that scheduler, or drop {lr_schedule}"),
        )
    return State({named: state.readings[named]}) if state.readings else state


def _with_parts_settled(state: State, named: str | None) -> State:
    """Gives each part the one name that a record has room for. Burn panics at a wrong one."""
    parts, places = list(state.parts or ()), state.doubtful_parts
    if not named:
        text = (
            "The Burn that saved this composed schedule called its cosine parts linear, and"
            " Burn panics if it loads a part under the wrong name. Which are its linear and"
            " cosine parts, in order?"
        )
        orders = islice(product(_CONFUSED, repeat=len(places)), _MOST_ANSWERS)
        answers = tuple(Use(lr_schedule=",".join(order)) for order in orders)
        raise unanswered([Question("lr-schedule", text, answers)])
    names = named.split(",")
    names *= len(places) if len(names) == 1 else 1
    if len(names) != len(places) or any(
        n not in parts[i] for i, n in zip(places, names, strict=True)
    ):
        raise ConversionError(
            Message(
                "{lr_schedule} is {}, but this schedule has {} that may be linear or cosine",
                named,
                counted(len(places), "part"),
            ),
            hint="Name each of those, in order",
        )
    for place, name in zip(places, names, strict=True):
        parts[place] = {name: parts[place][name]}
    return State({}, parts)


def as_scalars(state: State) -> dict[str, Scalar]:
    """The scalars of Burn 0.22: for a schedule that is not known, each key that it could need."""
    scalars: dict[str, Scalar] = {}
    nested = {f"0.{index}": part for index, part in enumerate(state.parts or ())}
    for prefix, readings in {"0": state.readings, **nested}.items():
        for schedule, value in readings.items():
            scalars[f"{prefix}.{_SCHEDULERS[schedule].key}"] = _TAGS.get(schedule, type(value))(
                value
            )
    return scalars


def _as_item(state: State, release: Release, is_bincode: bool) -> Node:
    if state.parts is not None:
        if release.minor < SCHEDULED_SINCE["composed"]:
            raise _too_old(state, release, SCHEDULED_SINCE["composed"])
        return {"schedulers": [{k.title(): v for k, v in part.items()} for part in state.parts]}
    if not state.readings:
        return None
    values = set()
    for schedule, value in state.readings.items():
        if release.minor < SCHEDULED_SINCE[schedule] and len(state.readings) == 1:
            raise _too_old(state, release, SCHEDULED_SINCE[schedule])
        zigzag = is_bincode and schedule == "step"
        values.add(int(value) << 1 ^ int(value) >> 63 if zigzag else value)
    # A step scheduler's record is beyond an older release whichever way it is spelled.
    unreadable = any(release.minor < SCHEDULED_SINCE[k] for k in state.readings if k != "step")
    if len(values) > 1 or unreadable:
        text = "the record does not show which scheduler wrote it, and this output depends on that"
        answers = tuple(Use(lr_schedule=name) for name in state.schedules)
        raise unanswered([Question("lr-schedule", text, answers)])
    return values.pop()


def _too_old(state: State, release: Release, since: int) -> ConversionError:
    return ConversionError(
        f"the state of the {state.schedules[0]} scheduler cannot be written for Burn {release}",
        hint=Message("Choose {burn} or later", burn=f"0.{since}"),
    )


def _notice_changes(state: State, source: Checkpoint) -> None:
    """What could make the schedule go on otherwise in Burn 0.22."""
    if len(state.readings) > 1:
        source.notices.reasons.append(
            "the record does not show which scheduler wrote it, so its counter is written for each"
            f" of {', '.join(state.schedules)}, and Burn reads the one that it needs"
        )
    cosines = [each for each in state.parts or [state.readings] if "cosine" in each]
    text = (
        "after `num_iters` steps a cosine schedule used to jump back to its first rate; in Burn"
        " 0.22 it follows the cosine back up, so check `num_iters` if you train beyond it"
    )
    if any(len(readings) == 1 for readings in cosines):
        source.notices.add(text)
    elif cosines:
        source.notices.reasons.append(text)
    _notice_lost_settings(source)


def _notice_lost_settings(source: Checkpoint) -> None:
    if source.record and isinstance(source.record.item, list):
        source.notices.add(
            "Burn now takes a scheduler's rates and length from its config and not from the record:"
            " resume with the config that this run had"
        )
