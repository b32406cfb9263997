"""Live models, ours and PyTorch's, as schemas, weights and checkpoints for the pipeline."""

from typing import Any

from ..checkpoint import Checkpoint
from ..pytorch.live import is_torch_module, schema_of_torch, state_dict_of
from .module.fields import Declared
from .module.survey import Survey
from .weights.apply import Weights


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
