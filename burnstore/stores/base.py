"""A store is a file or some bytes, with the settings for saving a module there or loading one."""

import io
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self, TypedDict, Unpack

from ..core.checkpoint import Checkpoint
from ..core.errors import FormatError, OptionError, blame
from ..core.limits import Limits
from ..core.releases import RELEASES, minor_of
from ..core.snapshot import TensorSnapshot
from ..formats.catalogue import FORMATS
from ..formats.flat import store_metadata
from ..pipeline.options import parse_options
from ..pipeline.reading import Job, labelled, read
from ..pipeline.writing import Output, check_release, choose_target, prepare, write
from ..schema.builtins import NAMES
from ..streams.sources import PathLike, is_path, name_of, open_source
from .adapters import Adapter, steps_of
from .applying import Loading, Weights, apply, collect, omitted_steps, weights_of
from .paths import KeyRemapper, PathFilter, Patterns, remapped, with_contiguous_indices
from .results import ApplyResult

Bytes = bytes | bytearray | memoryview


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
    validate: bool
    skip_enum_variants: bool
    map_indices_contiguous: bool
    burn: str | None
    sync: bool
    limits: Limits | None


class ModuleStore:
    """The base of the stores. Make one with `from_file` or `from_bytes`."""

    _format: ClassVar[str]
    """The format that is written, and the extension."""
    _label: ClassVar[str]
    """Burn's name for the format."""
    _remaps_on_saving: ClassVar[bool] = False

    def __init__(self, place: str | bytes | None, **settings: Unpack[Settings]) -> None:
        if unknown := sorted(settings.keys() - Settings.__optional_keys__):
            expected = ", ".join(Settings.__annotations__)
            raise TypeError(f"unexpected keyword {unknown[0]!r}; expected {expected}")
        self._place, self._settings = place, settings
        self._options = parse_options(
            {name: settings.get(name) for name in ("overwrite", "burn", "sync", "limits")}
        )
        steps_of(settings.get("from_adapter"))
        steps_of(settings.get("to_adapter"))
        remap = settings.get("remap")
        self._remapper = remap if isinstance(remap, KeyRemapper | None) else KeyRemapper(remap)
        self._opened: Checkpoint | None = None

    @classmethod
    def from_file(cls, path: PathLike, **settings: Unpack[Settings]) -> Self:
        """Touches no file until a module is saved or loaded."""
        if not is_path(path):
            raise TypeError(f"expected a path, not a {type(path).__name__}; see from_bytes")
        return cls(name_of(path), **settings)

    @classmethod
    def from_bytes(cls, data: Bytes | None = None, **settings: Unpack[Settings]) -> Self:
        """Give `data` to load it, or nothing to save a module and then call `get_bytes`."""
        if not isinstance(data, Bytes | None):
            raise TypeError(f"expected bytes, not a {type(data).__name__}; see from_file")
        return cls(None if data is None else bytes(data), **settings)

    def _extended(self, path: str) -> str:
        """As in Burn, a name that has any extension keeps it."""
        if os.path.splitext(path)[1] or not self._settings.get("auto_extension", True):
            return path
        if not os.path.basename(path):
            raise OptionError("this path names no file", path=path, hint="Add a file's name")
        return f"{path}.{self._format}"

    def _source(self) -> str | bytes:
        if self._place is None:
            raise OptionError(
                "the store is empty", hint="Save a module into it, or give from_bytes the bytes"
            )
        if isinstance(self._place, bytes):
            return self._place
        path = self._extended(self._place)
        return self._place if os.path.isfile(self._place) and not os.path.exists(path) else path

    def _check_format(self, checkpoint: Checkpoint) -> None:
        if checkpoint.format != self._format:
            raise FormatError(
                f"this is in the format {checkpoint.format}, which {type(self).__name__} does"
                " not read",
                hint="Use the store or recorder of that format, or burnstore.convert",
            )

    def _read(self) -> Checkpoint:
        """The store's tensors under their remapped names. The caller closes the checkpoint."""
        checkpoint = read(self._source(), Job(self._options))
        try:
            with blame(checkpoint.path):
                self._check_format(checkpoint)
                checkpoint = remapped(labelled(checkpoint), self._remapper)
                if self._settings.get("map_indices_contiguous"):
                    checkpoint = with_contiguous_indices(checkpoint)
        except BaseException:
            checkpoint.close()
            raise
        return checkpoint

    def _before_loading(self, checkpoint: Checkpoint, weights: Weights) -> Checkpoint:
        """A subclass's chance to change the whole checkpoint, before `from_adapter` sees it."""
        return checkpoint

    def _omitted(self, source: Checkpoint | None = None) -> frozenset[str]:
        release = self._options.burn
        if source is not None:
            release = source.release or RELEASES.get(minor_of(source.burn_version) or 0, release)
        return omitted_steps(self._settings.get("skip_enum_variants", False), release)

    def apply_to(self, module: Any) -> ApplyResult:
        """Loads into a `Module` or a torch module, which a failure leaves as it was."""
        weights, settings = weights_of(module), self._settings
        with self._read() as checkpoint, blame(checkpoint.path):
            loading = Loading(
                chosen=settings.get("filter"),
                adapter=settings.get("from_adapter"),
                omitted=self._omitted(checkpoint),
                allow_partial=settings.get("allow_partial", False),
                validate=settings.get("validate", True),
            )
            return apply(self._before_loading(checkpoint, weights), weights, loading)

    def collect_from(self, module: Any) -> None:
        """Saves a `Module` or a torch module. A file is replaced whole or not at all."""
        settings, job, chosen = self._settings, Job(self._options), FORMATS[self._format]
        check_release(chosen, job.options.burn)
        buffer = io.BytesIO()
        output: Output = self._extended(self._place) if isinstance(self._place, str) else buffer
        path = "<bytes>" if output is buffer else name_of(output)
        with blame(path):
            weights = weights_of(module)
            checkpoint = collect(
                weights,
                settings.get("filter"),
                settings.get("to_adapter"),
                self._omitted(),
            )
            checkpoint = _with_builtin_kinds(checkpoint, weights)
            if self._remaps_on_saving:
                checkpoint = remapped(checkpoint, self._remapper)
            target = choose_target(checkpoint, chosen, job.options.burn)
            metadata = store_metadata(self._label, target.release) | checkpoint.metadata
            if settings.get("clear_metadata"):
                metadata, checkpoint = {}, _needing_no_metadata(checkpoint, self._format)
            metadata |= settings.get("metadata") or {}
            checkpoint = replace(checkpoint, path=path, metadata=metadata)
            write(prepare(checkpoint, target, job), output, target, job)
        self._opened = None
        if output is buffer:
            self._place = buffer.getvalue()
        checkpoint.notices.warn()

    def get_all_snapshots(self) -> Checkpoint:
        """Every tensor, unread, remapped but neither filtered nor adapted. See `close`."""
        if self._opened is None:
            self._opened = self._read()
            self._opened.notices.warn(from_now_on=True)
        return self._opened

    def get_snapshot(self, name: str) -> TensorSnapshot | None:
        return self.get_all_snapshots().get(name)

    def keys(self) -> list[str]:
        """The remapped names, sorted as Burn sorts them."""
        with self._read() as checkpoint:
            return sorted(checkpoint)

    def get_bytes(self) -> bytes:
        place = self._source()
        if isinstance(place, bytes):
            return place
        source = open_source(place)
        try:
            return bytes(source.read(0, source.size))
        finally:
            source.close()

    def close(self) -> None:
        """Closes the file that `get_snapshot` opened. Saving and loading leave none open."""
        if self._opened is not None:
            self._opened.close()
            self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        place = repr(self._place) if isinstance(self._place, str) else "in memory"
        return f"<{type(self).__name__} {place}>"


def _with_builtin_kinds(checkpoint: Checkpoint, weights: Weights) -> Checkpoint:
    """Adapters see the user's classes as kinds too, but a file may declare only Burn's own."""
    builtin = set(weights.schema().kinds.values()) & NAMES
    return checkpoint.with_values(
        tensor.replace(kinds=tuple(kind if kind in builtin else None for kind in tensor.kinds))
        for tensor in checkpoint.values()
    )


def _needing_no_metadata(checkpoint: Checkpoint, written: str) -> Checkpoint:
    """Kinds travel in the metadata, and in safetensors so do ids."""
    return checkpoint.with_values(
        tensor.replace(kinds=(), stored_id=tensor.stored_id if written == "bpk" else None)
        for tensor in checkpoint.values()
    )


class BurnpackStore(ModuleStore):
    """Burn's own flat format, `.bpk`. As in Burn, `remap` acts only on loading."""

    _format, _label = "bpk", "burnpack"


class SafetensorsStore(ModuleStore):
    """The `.safetensors` format. As in Burn, `remap` acts on saving too."""

    _format, _label = "safetensors", "safetensors"
    _remaps_on_saving = True
