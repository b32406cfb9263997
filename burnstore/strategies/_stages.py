"""Which files a run tries, in what order. No dtype, edge or kind of damage is left to chance."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from random import Random
from typing import NamedTuple

from ..checkpoint.facts import TARGETS
from ..core.dtypes import DType
from ..core.errors import ConversionError
from ..releases import Release
from ._aim import Aim
from ._damage import DamagedFile, draw_damage, kinds_of_damage
from ._dice import Dice
from ._edges import ORDINARY, STATES, Edge
from ._files import File, Releases, file_drawer, holds
from ._tapes import Tape, random_dice, replaying_dice

Case = File | DamagedFile
Drawer = Callable[[Dice], Case]
_ENOUGH_FOR_EXTREMES = Edge("side", 24)
_FIRST_ORDINARY = 10
_MOST_REDRAWS = 50
_FILES_OF_STATE = 14
"""How many files a state's edge gets, so that most optimizers and schedulers have one."""


class Drawn(NamedTuple):
    """A case, with what can draw it again."""

    case: Case
    draw: Drawer
    tape: Tape


def _damaging(valid: Callable[[Dice], File], kind: str | None = None) -> Drawer:
    return lambda dice: draw_damage(dice, valid(dice), kind)


def _each_dtype(label: str, releases: list[Release], aim: Aim) -> Iterator[Drawer]:
    if aim.like is not None or aim.schemas:
        return
    target, newest = TARGETS[label], dict[DType, Release]()
    for release in reversed(releases):
        newest |= dict.fromkeys(aim.dtypes_in(target.format, release), release)
    for dtype, release in newest.items():
        narrow = replace(aim, dtypes=(dtype,))
        if holds(target.format, release, narrow):
            fits = _ENOUGH_FOR_EXTREMES in narrow.edges(target, release)
            yield file_drawer(
                {label: [release]}, narrow, _ENOUGH_FOR_EXTREMES if fits else ORDINARY
            )


def _special(label: str, releases: list[Release], aim: Aim) -> Iterator[Drawer]:
    """A drawer for each dtype, each edge and each kind of damage."""
    target, having = TARGETS[label], dict[Edge, list[Release]]()
    yield from _each_dtype(label, releases, aim)
    for release in releases:
        for edge in aim.edges(target, release):
            having.setdefault(edge, []).append(release)
    for edge, its_releases in having.items():
        times = _FILES_OF_STATE if edge.name in STATES else 1
        yield from [file_drawer({label: its_releases}, aim, edge)] * times
    ordinary = file_drawer({label: releases}, aim, ORDINARY)
    for kind in kinds_of_damage(target.format):
        yield _damaging(ordinary, kind)


class Stages:
    """A round has `examples` ordinary files, as many damaged ones, and some of every other kind."""

    def __init__(self, releases: Releases, aim: Aim, examples: int, seed: int) -> None:
        self._random, self._may_redraw = Random(seed), bool(aim.schemas)
        self._ordinary = file_drawer(releases, aim, ORDINARY)
        self._special = [each for pair in releases.items() for each in _special(*pair, aim)]
        self._round: list[Drawer] = [self._ordinary, _damaging(self._ordinary)] * examples
        self._round += self._special * max(examples // 100, 1)
        if aim.dtypes is None:
            # A reader may refuse quantized tensors, so they stay out of the files above.
            quantized = replace(aim, quantized=True)
            self._round += [file_drawer(releases, quantized, ORDINARY)] * (examples // 5)
            self._round += [
                file_drawer({label: having}, replace(aim, dtypes=(DType.QFLOAT,)), ORDINARY)
                for label in releases
                if (having := _holding_quantized(label, releases[label], quantized))
            ] * max(examples // 10, 1)
        self._first = min(examples, _FIRST_ORDINARY)
        self.length = 1 + self._first + len(self._special) + len(self._round)
        """How many files the first round draws. A few of them may be the same."""

    def draw(self, endless: bool) -> Iterator[Drawn]:
        """Gives the first round, or rounds without end. The order depends on the seed alone."""
        # A reader that is wrong throughout should be told so with a plain file.
        yield self._simplest(self._ordinary)
        yield from (self._any(self._ordinary) for _ in range(self._first))
        # Shuffled, so that a short run has some of everything.
        yield from map(self._simplest, self._shuffled(self._special))
        for _ in count() if endless else range(1):
            yield from map(self._any, self._shuffled(self._round))

    def _shuffled(self, drawers: list[Drawer]) -> list[Drawer]:
        return self._random.sample(drawers, len(drawers))

    def _simplest(self, draw: Drawer) -> Drawn:
        return self._any(draw, replaying_dice([]))

    def _any(self, draw: Drawer, first: tuple[Dice, Tape] | None = None) -> Drawn:
        dice, tape = first or random_dice(self._random)
        for _ in range(_MOST_REDRAWS if self._may_redraw else 0):
            try:
                return Drawn(draw(dice), draw, tape)
            except ConversionError:  # see `file_drawer`
                dice, tape = random_dice(self._random)
        return Drawn(draw(dice), draw, tape)


def _holding_quantized(label: str, releases: list[Release], aim: Aim) -> list[Release]:
    if aim.like is not None or aim.schemas:
        return []
    return [each for each in releases if DType.QFLOAT in aim.dtypes_in(TARGETS[label].format, each)]
