"""The files beside a source that can decide its output: config.json, a model, Rust source."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from ..core.digests import digest
from ..core.errors import BurnstoreError, FileAccessError, FormatError
from ..locations.base import Address, Location
from ..training.recognition import ENDINGS, ModelNames, names_of_model, strip_ending

if TYPE_CHECKING:
    from .crates import CrateModels, NearbyCrates

CONFIG, NAMESAKES, NEARBY = "config", "namesakes", "nearby"
CRATE, WORKSPACE, TWINS = "crate", "workspace", "twins"
ADAPTER, ADAPTER_CONFIG = "adapter_folder", "adapter_config.json"
_LARGEST_CONFIG = 16 << 20


class _UnreadableConfig(Mapping[str, Any]):
    """Stands for a config.json that cannot be read. It raises as soon as it decides anything."""

    def __init__(self, error: BurnstoreError) -> None:
        self._error = error

    def _fail(self) -> NoReturn:
        raise self._error

    def __getitem__(self, key: str) -> Any:
        self._fail()

    def __iter__(self) -> Iterator[str]:
        self._fail()

    def __len__(self) -> int:
        self._fail()


class Neighbours:
    """Finds a source's neighbours, and keeps a digest of each that it was asked for.

    A batch has listed the folder already. It gives `model_names`, the only files to look at.
    """

    def __init__(
        self,
        source: Location | None,
        model_names: Sequence[str] | None = None,
        model_is_converted: bool = False,
        crates: "NearbyCrates | None" = None,
    ) -> None:
        self._source, self._model_names, self._crates = source, model_names, crates
        self.model_is_converted = model_is_converted
        """Whether an optimizer's model already has the names that this run would give it."""
        self.digests: dict[str, str] = {}

    def digest_of(self, neighbour: str) -> str | None:
        """Returns the digest that one of the neighbours has now."""
        is_rust = neighbour in (CRATE, WORKSPACE) and self._crates
        if is_rust or neighbour in (CONFIG, NAMESAKES, NEARBY, TWINS, ADAPTER):
            getattr(self, neighbour)
        return self.digests.get(neighbour)

    @cached_property
    def _folder(self) -> Address | None:
        return self._source.folder() if self._source else None

    @cached_property
    def config(self) -> Mapping[str, Any]:
        """A Hugging Face model's config.json, which is empty if there is none."""
        try:
            table = read_config(self._folder.child("config.json")) if self._folder else {}
        except BurnstoreError as error:
            self.digests[CONFIG] = "unreadable"
            return _UnreadableConfig(error)
        self.digests[CONFIG] = digest(table)
        return table

    @cached_property
    def adapter_folder(self) -> Address | None:
        """The source's folder, if PEFT saved an adapter there."""
        return self._folder if self._existing(ADAPTER, [ADAPTER_CONFIG]) else None

    @cached_property
    def namesakes(self) -> list[Address]:
        """The files that have the name of this optimizer's model, as `model-3` for `optim-3`."""
        names = names_of_model(self._source.basename) if self._source else []
        if self._model_names is not None:
            names = [name for name in names if name in self._model_names]
        return self._existing(NAMESAKES, names)

    @cached_property
    def nearby(self) -> list[Address]:
        """A few other files that may be the model. Ids are random, so a wrong one is unused."""
        own, names = self._source.basename if self._source else "", self._model_names
        if names is None and self._folder:
            with suppress(FileAccessError):
                names = ModelNames(self._folder.names()).nearest(own)
        namesakes = names_of_model(own)
        return self._existing(NEARBY, [name for name in names or () if name not in namesakes])

    @cached_property
    def twins(self) -> list[Address]:
        """The named records that differ from the source only in their ending."""
        own = self._source.basename if self._source else ""
        names = (strip_ending(own) + end for end in ENDINGS if end.startswith((".mpk", ".json")))
        return self._existing(TWINS, [name for name in names if name != own])

    @cached_property
    def crate(self) -> "CrateModels":
        """The models of the nearest crate."""
        assert self._crates and self._source
        models = self._crates.nearest(self._source)
        self.digests[CRATE] = models.digest
        return models

    @cached_property
    def workspace(self) -> "CrateModels":
        """The models of the whole project that the nearest crate is a part of."""
        assert self._crates and self._source
        models = self._crates.outermost(self._source)
        self.digests[WORKSPACE] = models.digest
        return models

    def _existing(self, neighbour: str, names: Sequence[str]) -> list[Address]:
        files, versions = [], []
        if names and self._folder:
            for file in map(self._folder.child, names):
                if (status := file.peek()) and status.is_file:
                    files.append(file)
                    versions.append(status.exact_version)
        self.digests[neighbour] = digest(versions)
        return files


def read_config(file: Address) -> dict[str, Any]:
    if not file.is_file():
        return {}
    with closing(file.open()) as source:
        text = source.read(0, _LARGEST_CONFIG)
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        problem = f"this is not JSON ({error})"
    else:
        if isinstance(table, dict):
            return table
        problem = "this is not a JSON object"
    raise FormatError(
        f"{problem}, and burnstore needs it to convert the weights correctly",
        path=file.name,
        hint="Correct it, or download it again",
    )
