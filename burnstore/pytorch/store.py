"""A store that reads what PyTorch wrote."""

from dataclasses import replace
from typing import Any, Self, Unpack

from ..core.checkpoint import Checkpoint
from ..core.errors import FormatError, OptionError
from ..stores.adapters import steps_of
from ..stores.applying import Weights
from ..stores.base import Bytes, ModuleStore, Settings
from ..streams.sources import PathLike
from ..transforms.pytorch import in_burn_layout
from .adapters import KindRules, PyTorchToBurnAdapter


class PytorchSettings(Settings, total=False):
    key: str | None
    top_level_key: str | None
    """Burn's name for `key`."""
    kind: KindRules


class PytorchStore(ModuleStore):
    """Loads a `.pt` or `.pth` file, safetensors or a Hugging Face folder, in PyTorch's layout.

    It takes the keywords of the other stores, and `key` and `kind` as `--key` and `--kind`.
    """

    _format, _label = "pt", "pytorch"

    def __init__(self, place: str | bytes | None, **settings: Unpack[PytorchSettings]) -> None:
        common: Any = dict(settings)
        key, alias = common.pop("key", None), common.pop("top_level_key", None)
        own = PyTorchToBurnAdapter(kind=common.pop("kind", ()))
        given = steps_of(common.get("from_adapter"))
        if not any(isinstance(step, PyTorchToBurnAdapter) for step in given):
            common["from_adapter"] = own.chain(common["from_adapter"]) if given else own
        super().__init__(place, **common)
        self._options = replace(self._options, key=alias if key is None else key)

    @classmethod
    def from_file(cls, path: PathLike, **settings: Unpack[PytorchSettings]) -> Self:
        return super().from_file(path, **settings)  # type: ignore[misc]

    @classmethod
    def from_bytes(cls, data: Bytes | None = None, **settings: Unpack[PytorchSettings]) -> Self:
        return super().from_bytes(data, **settings)  # type: ignore[misc]

    def _extended(self, path: str) -> str:
        return path

    def _check_format(self, checkpoint: Checkpoint) -> None:
        if in_burn_layout(checkpoint) or checkpoint.format == "bpk":
            raise FormatError(
                "this is Burn's own, which PytorchStore does not read",
                hint="Use the store or recorder of its format",
            )

    def _before_loading(self, checkpoint: Checkpoint, weights: Weights) -> Checkpoint:
        return replace(checkpoint, metadata=checkpoint.metadata | {"format": "pt"})

    def collect_from(self, module: Any) -> None:
        raise OptionError(
            "PyTorch's pickles are read but never written",
            hint="Save into a SafetensorsStore with to_adapter=BurnToPyTorchAdapter()",
        )
