"""A store is a file or some bytes, with the settings for saving a module there or loading one."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self, TypedDict, Unpack

from ...checkpoint import Checkpoint
from ...checkpoint.facts import TARGETS, Format, Orientation
from ...checkpoint.snapshot import TensorSnapshot
from ...checkpoint.types import Schema
from ...core.errors import FormatError, OptionError, blame, listing
from ...core.limits import Limits
from ...core.messages import Use
from ...core.notices import warn
from ...formats.marks import store_stamps
from ...formats.registry import for_release
from ...locations import PathLike, is_path, locate
from ...locations.base import Location
from ...pipeline.arguments import check_keywords, listing_keywords, parse_options
from ...pipeline.doors import read, write
from ...pipeline.job import Job, Policy
from ...pipeline.parsers import Globs, KindRules, parse_flag, parse_metadata
from ...pipeline.shared_inputs import gather
from ...pytorch.orientation import require_orientation
from ...releases import DEFAULT_FOR_FLAT, RELEASES, Release, minor_of
from ...streams.sinks import Bytes
from ...transforms.plan import apply_plan
from ...transforms.renames import plan_contiguous_indices, plan_renames
from ..models import is_ours, weights_of
from ..module.files import with_extension
from ..weights.adapters import Adapter, steps_of
from ..weights.apply import Transfer, apply_to, collect
from ..weights.filters import KeyRemapper, PathFilter, Patterns, Regex
from ..weights.results import ApplyResult
from ..weights.torch_adapters import PyTorchToBurnAdapter
from .entries import PackTensor, snapshot_to_tensor


class Settings(TypedDict, total=False):
    """The keywords of `from_file` and `from_bytes`."""

    overwrite: bool
    auto_extension: bool
    metadata: Mapping[str, str] | None
    clear_metadata: bool
    from_adapter: Adapter | None
    to_adapter: Adapter | None
    filter: PathFilter | None
    remap: KeyRemapper | Patterns | None
    allow_partial: bool
    allow_unused: bool
    validate: bool
    skip_enum_variants: bool
    map_indices_contiguous: bool
    map_indices_contiguous_except: Regex | Iterable[Regex] | None
    """Lists whose indices stay, by a regex that is searched for in the path before the index."""
    burn: str | None
    sync: bool
    limits: Limits | None
    merge_lora: float | None
    adapter: PathLike | None
    """A PEFT adapter's folder, to merge on loading."""
    accept: Globs | None
    from_pytorch: bool
    """False loads a file in PyTorch's layout as it is stored, where it would be imported."""


class ModuleStore:
    """The base of the stores. Make one with `from_file` or `from_bytes`."""

    _format: ClassVar[Format]
    _remaps_on_saving: ClassVar[bool] = False
    _ignores_empty_filter: ClassVar[bool] = True
    _defaults_suit_pytorch: ClassVar[bool] = False
    """Whether names lack variants, and lists their gaps, unless the settings say otherwise."""

    def __init__(self, place: str | bytes | None, **settings: Unpack[Settings]) -> None:
        check_keywords(settings, Settings)
        self._place, self._settings = place, settings
        names = ("overwrite", "burn", "sync", "limits", "merge_lora", "adapter", "accept")
        self._keywords: dict[str, Any] = {name: settings.get(name) for name in names}
        self._options = parse_options(self._keywords)
        for name in (name for name, hint in Settings.__annotations__.items() if hint is bool):
            parse_flag(name, settings.get(name))
        steps_of(settings.get("from_adapter"))
        steps_of(settings.get("to_adapter"))
        remap = settings.get("remap")
        self._rules = (remap if isinstance(remap, KeyRemapper) else KeyRemapper(remap or ())).rules
        kept = settings.get("map_indices_contiguous_except")
        if kept is not None and "map_indices_contiguous" not in settings:
            raise OptionError(
                "map_indices_contiguous_except does nothing alone",
                hint="Add map_indices_contiguous=True",
            )
        self._kept_lists = PathFilter(regexes=() if kept is None else kept)
        self._opened: Checkpoint | None = None

    @classmethod
    @listing_keywords(Settings)
    def from_file(cls, path: PathLike, **settings: Unpack[Settings]) -> Self:
        """Touches no file until a module is saved or loaded."""
        if not is_path(path):
            raise TypeError(f"expected a path, not a {type(path).__name__}; see from_bytes")
        return cls(os.fsdecode(path), **settings)

    @classmethod
    @listing_keywords(Settings)
    def from_bytes(cls, data: Bytes | None = None, **settings: Unpack[Settings]) -> Self:
        """Give `data` to load it, or nothing to save a module and then call `get_bytes`."""
        if not isinstance(data, Bytes | None):
            raise TypeError(f"expected bytes, not a {type(data).__name__}; see from_file")
        return cls(None if data is None else bytes(data), **settings)

    def _with_extension(self, path: Location) -> Location:
        is_wanted = self._settings.get("auto_extension", True)
        return with_extension(path, self._format) if is_wanted else path

    def _source(self) -> Location | bytes:
        if self._place is None:
            raise OptionError(
                "the store is empty", hint="Save a module into it, or give from_bytes the bytes"
            )
        if isinstance(self._place, bytes):
            return self._place
        path = self._with_extension(given := locate(self._place))
        return given if given.is_file() and not (path.is_file() or path.is_folder()) else path

    def _require_format(self, checkpoint: Checkpoint) -> None:
        if (found := checkpoint.origin.format) is not self._format:
            raise FormatError(
                f"this is in the format {found and found.value}, which {type(self).__name__} does"
                " not read",
                hint="Use the store or recorder of that format, or burnstore.convert",
            )

    @contextmanager
    def _read(
        self,
        keep_open: bool = False,
        schemas: tuple[Schema, ...] = (),
        is_for_module: bool = False,
    ) -> Iterator[Checkpoint]:
        """Gives the store's tensors under their remapped names. A schema only helps to read."""
        policy = Policy(
            schema_must_fit=False,
            may_change_layout=True,
            shows_no_values=not (keep_open or is_for_module),
            listener=warn,
        )
        job = replace(gather(self._options, policy), schemas=schemas)
        with read(locate(self._source()), job, self._require_format, keep_open) as found:
            found = apply_plan(plan_renames(found, self._rules), found)
            # A load closes gaps only where the module has none, so it needs no default.
            is_default = self._defaults_suit_pytorch and not is_for_module
            if self._settings.get("map_indices_contiguous", is_default):
                found = apply_plan(plan_contiguous_indices(found, self._kept_lists.matches), found)
            yield found.hand_over() if keep_open else found

    def _transfer(self, adapter: Adapter | None, release: Release | None) -> Transfer:
        chosen = self._settings.get("filter")
        is_idle = (
            self._ignores_empty_filter and isinstance(chosen, PathFilter) and chosen.is_empty()
        )
        return Transfer(
            chosen=None if is_idle else chosen,
            adapter=adapter,
            release=release or self._options.burn or DEFAULT_FOR_FLAT,
            skip_variants=self._settings.get("skip_enum_variants", self._defaults_suit_pytorch),
            allow_partial=self._settings.get("allow_partial", False),
            allow_unused=self._settings.get("allow_unused", False),
            passes_over_modules=True,
            validate=self._settings.get("validate", True),
        )

    def apply_to(self, module: Any) -> ApplyResult:
        """Loads into a `Module` or a torch module, which a failure leaves as it was."""
        weights = weights_of(module)
        # Only the module tells which way round an adapter belongs on a square matrix.
        schemas = () if self._options.merge_lora is None else (weights.schema(),)
        with self._read(schemas=schemas, is_for_module=True) as checkpoint:
            release = checkpoint.origin.release or RELEASES.get(
                minor_of(checkpoint.burn_version) or 0
            )
            if self._settings.get("from_pytorch") is not None:
                checkpoint = self._with_stated_layout(checkpoint, module)
            transfer = self._transfer(self._settings.get("from_adapter"), release)
            is_as_stored = is_ours(module) and checkpoint.orientation is not Orientation.PYTORCH
            if transfer.chosen is not None or transfer.adapter or not is_as_stored:
                checkpoint = checkpoint.label_snapshots()  # filters and adapters go by the kinds
            return apply_to(checkpoint, weights, transfer)

    def _with_stated_layout(self, checkpoint: Checkpoint, module: Any) -> Checkpoint:
        if self._settings["from_pytorch"]:
            require_orientation(checkpoint, Orientation.PYTORCH, Use(from_pytorch=True))
            return replace(checkpoint, orientation=Orientation.PYTORCH)
        return (
            replace(checkpoint, orientation=Orientation.UNKNOWN) if is_ours(module) else checkpoint
        )

    def collect_from(self, module: Any) -> None:
        """Saves a `Module` or a torch module. A file is replaced whole or not at all."""
        settings, buffer = self._settings, io.BytesIO()
        path = self._with_extension(locate(self._place)) if isinstance(self._place, str) else None
        target = for_release(TARGETS[self._format.value], self._options.burn)
        target = replace(target, marked=not settings.get("clear_metadata"))
        metadata = parse_metadata(settings.get("metadata") or {}, verbatim=True)
        with blame(path.name if path else "<bytes>"):
            weights, transfer = weights_of(module), self._transfer(settings.get("to_adapter"), None)
            filters_last = self._remaps_on_saving and is_ours(module)
            checkpoint = collect(weights, replace(transfer, filters_last=filters_last))
            if weights.tensors and not checkpoint:
                raise OptionError(
                    "the filter passes no tensor, so the file would be empty",
                    hint=f"The module has names such as {listing(weights.tensors, 3)}",
                )
            if self._remaps_on_saving:
                checkpoint = apply_plan(plan_renames(checkpoint, self._rules), checkpoint)
        if target.marked:
            checkpoint = replace(
                checkpoint, flat_metadata=checkpoint.flat_metadata | store_stamps(target)
            )
        self._opened = None  # Windows cannot replace a file that is open
        options = parse_options(
            self._keywords | {"merge_lora": None, "adapter": None},
            to=target,
            metadata=metadata,
            from_pytorch=False,
        )
        write(checkpoint, locate(path or buffer), Job(options, Policy(listener=warn)))
        self._place = self._place if path else buffer.getvalue()
        checkpoint.notices.deliver(warn)

    def get_all_snapshots(self) -> Checkpoint:
        """Every tensor, unread, remapped but neither filtered nor adapted. See `close`."""
        if self._opened is None:
            with self._read(keep_open=True) as checkpoint:
                self._opened = checkpoint
        return self._opened

    def get_snapshot(self, name: str) -> TensorSnapshot | None:
        return self.get_all_snapshots().get(name)

    def get_all_tensors(self) -> dict[str, PackTensor]:
        """Burn 0.22's form of `get_all_snapshots`: plain entries, sorted by name and unread."""
        snapshots = self.get_all_snapshots()
        return {name: snapshot_to_tensor(snapshots[name]) for name in sorted(snapshots)}

    def get_tensor(self, name: str) -> PackTensor | None:
        snapshot = self.get_snapshot(name)
        return None if snapshot is None else snapshot_to_tensor(snapshot)

    def keys(self) -> list[str]:
        """The remapped names, sorted as Burn sorts them."""
        with self._read() as checkpoint:
            return sorted(checkpoint)

    def get_bytes(self) -> bytes:
        place = self._source()
        if isinstance(place, bytes):
            return place
        with closing(locate(place).open()) as source:
            return bytes(source.read(0, source.size))

    def close(self) -> None:
        """Closes the file that a `get_` method opened. Saving and loading leave none open."""
        if self._opened is not None:
            self._opened.close()
            self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        place = repr(locate(self._place).name) if isinstance(self._place, str) else "in memory"
        return f"<{type(self).__name__} {place}>"


class BurnpackStore(ModuleStore):
    """Burn's own flat format, `.bpk`. As in Burn, `remap` acts only on loading."""

    _format = Format.BURNPACK
    _ignores_empty_filter = False


class SafetensorsStore(ModuleStore):
    """The `.safetensors` format. As in Burn, `filter` and then `remap` follow `to_adapter`."""

    _format = Format.SAFETENSORS
    _remaps_on_saving = True


class PytorchSettings(Settings, total=False):
    key: str | None
    top_level_key: str | None
    """Burn's name for `key`."""
    kind: KindRules
    norm_first: bool | None
    rotary: Literal["reorder", "keep"] | None


class PytorchStore(ModuleStore):
    """Loads a `.pt` or `.pth` file, safetensors or a Hugging Face folder, in PyTorch's layout.

    It takes the keywords of the other stores, and `key`, `kind`, `norm_first` and `rotary` as
    `convert` does.
    """

    _format = Format.PT
    _defaults_suit_pytorch = True

    def __init__(self, place: str | bytes | None, **settings: Unpack[PytorchSettings]) -> None:
        common: Any = dict(settings)
        key, alias = common.pop("key", None), common.pop("top_level_key", None)
        answers = {name: common.pop(name, None) for name in ("kind", "norm_first", "rotary")}
        own = PyTorchToBurnAdapter(**answers, accept=common.get("accept"))
        given = steps_of(common.get("from_adapter"))
        has_adapter = any(isinstance(step, PyTorchToBurnAdapter) for step in given)
        if not has_adapter and common.get("from_pytorch") is not False:
            common["from_adapter"] = own.chain(common["from_adapter"]) if given else own
        if common.get("map_indices_contiguous_except") is not None:
            common.setdefault("map_indices_contiguous", True)  # as in Burn
        super().__init__(place, **common)
        self._options = parse_options(self._keywords | {"key": alias if key is None else key})

    @classmethod
    @listing_keywords(PytorchSettings)
    def from_file(cls, path: PathLike, **settings: Unpack[PytorchSettings]) -> Self:
        return super().from_file(path, **settings)  # type: ignore[misc]

    @classmethod
    @listing_keywords(PytorchSettings)
    def from_bytes(cls, data: Bytes | None = None, **settings: Unpack[PytorchSettings]) -> Self:
        return super().from_bytes(data, **settings)  # type: ignore[misc]

    def _with_extension(self, path: Location) -> Location:
        return path

    def _require_format(self, checkpoint: Checkpoint) -> None:
        is_pack = checkpoint.origin.format is Format.BURNPACK
        if checkpoint.orientation is Orientation.BURN or (
            is_pack and checkpoint.orientation is Orientation.UNKNOWN
        ):
            raise FormatError(
                "this is Burn's own, which PytorchStore does not read",
                hint="Use the store or recorder of its format",
            )

    def collect_from(self, module: Any) -> None:
        raise OptionError(
            "PyTorch's pickles are read but never written",
            hint="Save into a SafetensorsStore with to_adapter=BurnToPyTorchAdapter()",
        )
