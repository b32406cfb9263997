"""Live models, ours and PyTorch's, as schemas, weights and checkpoints for the pipeline."""

from dataclasses import replace
from typing import Any

from ..checkpoint import Checkpoint
from ..checkpoint.types import Schema
from ..pipeline.options import Options
from ..pytorch.live import is_torch_module, schema_of_torch, state_dict_of
from .module.fields import Declared, declared_type
from .module.survey import Survey
from .weights.apply import Weights


def is_ours(given: object) -> bool:
    """Whether it is a `Module` or the class of one."""
    return issubclass(given if isinstance(given, type) else type(given), Declared)


def schema_of_model(given: Any) -> Schema | None:
    """The schema of a module or of its class, which knows types but no sizes. None for all else."""
    if is_torch_module(given):
        return schema_of_torch(given)
    if not is_ours(given):
        return None
    if isinstance(given, type):
        return Schema(declared_type(given, strict=True), given.__name__)
    return Survey(given).schema()


def weights_of(module: object) -> Weights:
    if isinstance(module, Declared):
        return Survey(module)
    if is_torch_module(module):
        from .weights.torch_modules import TorchWeights

        return TorchWeights(module)
    raise TypeError(f"expected an instance of a burnstore or torch module, not {module!r}")


def model_to_save(model: Any, options: Options) -> tuple[Checkpoint, Options] | None:
    """What `save` writes for a module: Burn's layout, unless PyTorch's is asked for."""
    if isinstance(model, Declared):
        return Survey(model).as_record(), options
    if not is_torch_module(model):
        return None
    if options.to_pytorch or options.from_pytorch is False:
        return state_dict_of(model), replace(
            options.without("to_pytorch", "fuse"), from_pytorch=False
        )
    options = replace(options, from_pytorch=True)
    # The module describes all of itself, under its own names, with the kinds of its classes.
    if options.schema is not None or any(
        (options.include, options.exclude, options.rename, options.kind)
    ):
        return state_dict_of(model), options
    schema = schema_of_torch(model)
    return schema.state, replace(options, schema=(schema,))
