"""The layouts that one type has, under the ways to set the `cfg` options that it depends on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations, islice

from ...checkpoint.types import Type, Unknown
from ..roots import parts_of
from .crates import Crates
from .items import Item
from .scopes import Names
from .translation import Findings, Translator

Translate = Callable[[Translator], Type]
Flips = frozenset[str]
"""The options that are turned from their defaults."""
_NO_FLIPS = Flips()
_MOST_OF_ALL_OPTIONS = 32
_MOST_OF_TELLING_OPTIONS = 256


@dataclass(frozen=True)
class Build:
    layout: Type
    options: dict[str, bool]
    is_default: bool
    """Whether a plain `cargo build` may compile it, on some machine."""


def _subsets(options: Iterable[str], most: int) -> Iterator[Flips]:
    """The smallest first."""
    listed = list(options)
    subsets = (each for size in range(len(listed) + 1) for each in combinations(listed, size))
    return map(frozenset, islice(subsets, most))


def _has_unknown(layout: Type) -> bool:
    return any(isinstance(each, Unknown) for each in (layout, *parts_of(layout)))


class Builds:
    """Translates types under each setting of the options, but for those that the user `stated`."""

    def __init__(
        self, workspace: Crates, stated: dict[str, bool], names_backend: Callable[[Item], bool]
    ) -> None:
        self._workspace, self._names_backend, self.stated = workspace, names_backend, stated
        self._translators: dict[Flips, Translator] = {}
        self.consulted: set[str] = set()

    def _names(self, flips: Flips) -> Names:
        def is_set(option: str) -> bool:
            self.consulted.add(option)
            return self.stated.get(option, self._workspace.is_default(option) != (option in flips))

        return Names(self._workspace, is_set)

    def survey(self, translate: Translate, flips: Flips = _NO_FLIPS) -> Findings:
        if flips not in self._translators:
            self._translators[flips] = Translator(self._names(flips), self._names_backend)
        return self._translators[flips].survey(translate)

    def conditions_on(self, item: Item, flips: Flips = _NO_FLIPS) -> tuple[bool, dict[str, bool]]:
        """Whether the item exists, and the options that decide it."""
        names = self._names(flips)
        around = item.module.attributes + item.attributes
        verdicts = [names.is_active([attribute], item.module) for attribute in around]
        return all(verdicts), names.options

    def needed_for(self, item: Item) -> Flips | None:
        """The fewest flips under which the item exists, if there are any."""
        tried = _subsets(self.conditions_on(item)[1], _MOST_OF_TELLING_OPTIONS)
        return next((flips for flips in tried if self.conditions_on(item, flips)[0]), None)

    def is_default(self, flips: Iterable[str]) -> bool:
        return not any(map(self._workspace.is_certain, flips))

    def of(self, translate: Translate, given: Flips) -> list[Build]:
        """One for each layout, the default ones first. What is `given` is never turned back."""
        usual = self.survey(translate, given).layout
        builds = []
        for flips, found in self._explore(translate, given, usual).items():
            turned = flips & found.options.keys()
            if given:  # the build that had these may have had any other feature
                turned = Flips(filter(self._workspace.is_default, turned))
            # Options that exclude each other, when set alike, leave a type undeclared.
            compiles = not turned or _has_unknown(usual) or not _has_unknown(found.layout)
            builds.append(Build(found.layout, found.options, compiles and self.is_default(turned)))
        distinct: list[Build] = []
        for build in sorted(builds, key=lambda each: not each.is_default):
            if all(build.layout != other.layout for other in distinct):
                distinct.append(build)
        return distinct

    def _explore(self, translate: Translate, given: Flips, usual: Type) -> dict[Flips, Findings]:
        """Turns each option alone, a few sets of any, and all sets of those that tell alone."""
        tried: dict[Flips, Findings] = {}
        options: dict[str, None] = {}
        telling: list[str] = []
        while True:
            candidates = chain(
                _subsets(options, max(_MOST_OF_ALL_OPTIONS, len(options) + 1)),
                _subsets(telling, _MOST_OF_TELLING_OPTIONS),
            )
            if not (untried := [each for each in dict.fromkeys(candidates) if each not in tried]):
                return tried
            for flips in untried:
                found = tried[flips] = self.survey(translate, flips | given)
                free = (o for o in found.options if o not in (*given, *self.stated, "test"))
                options.update(dict.fromkeys(free))
                if len(flips) == 1 and found.layout != usual and not _has_unknown(found.layout):
                    telling += flips
