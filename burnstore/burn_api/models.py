"""Live models, ours and PyTorch's, as schemas, weights and checkpoints for the pipeline."""

from dataclasses import replace
from typing import Any

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..core.collector import collector_paused
from ..core.errors import unanswered
from ..core.messages import Use
from ..core.questions import Question
from ..pipeline.names import evidence_in
from ..pipeline.options import Options
from ..pytorch.live import is_torch_module, schema_of_torch, state_dict_of
from .module.fields import Declared
from .module.loads import apply_record
from .module.survey import Survey
from .weights.apply import Transfer, Weights, apply_to
from .weights.results import ApplyResult


def is_ours(given: object) -> bool:
    """Whether it is a `Module` or the class of one."""
    return issubclass(given if isinstance(given, type) else type(given), Declared)


def weights_of(module: object) -> Weights:
    if isinstance(module, Declared):
        return Survey(module)
    if is_torch_module(module):
        from .weights.torch_modules import TorchWeights

        return TorchWeights(module)
    raise TypeError(f"expected an instance of a burnstore or torch module, not {module!r}")


@collector_paused
def model_to_save(model: Any, given: dict[str, Any]) -> tuple[Checkpoint, dict[str, Any]] | None:
    """Returns what `save` writes for a module, and the keywords that save it in the right layout.

    That is Burn's layout, unless PyTorch's is asked for.
    """
    if isinstance(model, Declared):
        return Survey(model).as_record(), given
    if not is_torch_module(model):
        return None
    if given.get("to_pytorch") or given.get("from_pytorch") is False:
        return state_dict_of(model), given | {
            "to_pytorch": None,
            "fuse": None,
            "from_pytorch": False,
        }
    # The module describes all of itself, under its own names, with the kinds of its classes.
    if given.get("schema") is not None or any(
        map(given.get, ("include", "exclude", "rename", "kind"))
    ):
        return state_dict_of(model), given | {"from_pytorch": True}
    schema = schema_of_torch(model)
    return schema.state, given | {"from_pytorch": True, "schema": schema}


@collector_paused
def weights_to_load(module: object, options: Options) -> Weights:
    """Returns a module as `load_into` sees it, with the user's answers about its layout."""
    if not is_torch_module(module):
        return weights_of(module)
    from .weights.torch_modules import TorchWeights

    return TorchWeights(module, _stated_layout(options), evidence_in(options))


def _stated_layout(options: Options) -> Orientation | None:
    if options.from_pytorch or options.to_pytorch:
        return Orientation.PYTORCH if options.from_pytorch else Orientation.BURN
    return None


def _layout_shown(checkpoint: Checkpoint, module: Survey) -> Orientation:
    """Judges a file that does not say its layout by the module's Linears, or else asks."""
    weights = [
        (checkpoint[name].shape, own.shape)
        for name, own in module.tensors.items()
        if own.kind == "Linear" and own.ndim == 2 and name in checkpoint
    ]
    if any(found[::-1] == own != found for found, own in weights):
        return Orientation.PYTORCH
    is_burns = checkpoint.origin.format and checkpoint.origin.format.is_burns
    if is_burns or not weights or any(found == own != own[::-1] for found, own in weights):
        return Orientation.UNKNOWN
    text = "nothing shows whether its matrices are in Burn's layout or in PyTorch's"
    raise unanswered([Question("layout", text, (Use(to_pytorch=True), Use(from_pytorch=True)))])


@collector_paused
def load_model(
    checkpoint: Checkpoint, weights: Weights, transfer: Transfer, options: Options
) -> ApplyResult:
    """Does the work of `load_into`. A torch module changes the layout itself."""
    if not isinstance(weights, Survey):
        return apply_to(checkpoint, weights, transfer)
    layout = checkpoint.orientation
    if options.from_pytorch is False:
        layout = Orientation.UNKNOWN
    elif layout is Orientation.UNKNOWN:
        layout = _stated_layout(options) or _layout_shown(checkpoint, weights)
    if layout in (Orientation.PYTORCH, Orientation.FOREIGN):
        from .weights.torch_adapters import PyTorchToBurnAdapter

        importer = PyTorchToBurnAdapter()
        importer.evidence = evidence_in(options)
        transfer = replace(transfer, adapter=importer)
    checkpoint = replace(checkpoint, orientation=layout)
    return apply_record(checkpoint, weights, transfer)
