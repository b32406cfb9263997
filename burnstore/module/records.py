"""A module's record, which is a `Checkpoint` that keeps its tree and its schema."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..core.checkpoint import Checkpoint
from ..core.errors import SchemaError, blame
from ..core.limits import Limits
from ..core.notices import Notices
from ..core.payloads import InMemory
from ..core.record import Node, Record
from ..pipeline.loading import from_arrays
from ..pipeline.reading import labelled
from ..stores.applying import Loading, apply
from ..transforms.retargeting import with_current_fields
from .param import Param
from .survey import Survey

_WHOLE = Loading(allow_unused=False, keeps_dtypes=True)


def record_of(survey: Survey) -> Checkpoint:
    """Its tensors are the module's own memory. Only Burn's own kinds may reach a file."""
    tensors = {name: tensor.replace(kinds=()) for name, tensor in survey.tensors.items()}
    record = Record(survey.tree)
    return Checkpoint(tensors, path="<record>", record=record, schema=survey.schema())


def in_memory(checkpoint: Checkpoint) -> Checkpoint:
    """A copy that depends on no file and no module."""
    tensors = {
        name: tensor.replace(data=InMemory(tensor.data.read()))
        for name, tensor in checkpoint.items()
    }
    checkpoint.require_unchanged()
    checkpoint.notices.warn()
    return replace(checkpoint, tensors=tensors, resources=[], notices=Notices())


def _check_variants(survey: Survey, tree: Node) -> None:
    """A variant that holds no tensor shows in no name."""
    for path, variant in survey.variants.items():
        node = tree
        for step in filter(None, path.split(".")):
            children = dict(enumerate(node)) if type(node) is list else node
            key = int(step) if type(node) is list and step.isdigit() else step
            node = children.get(key) if type(children) is dict else None
        if type(node) is dict and len(node) == 1 and variant not in node:
            raise SchemaError(
                f"the record has the variant {next(iter(node))}, and the module has {variant}",
                tensor=path,
                hint="Build the module as the one that was saved",
            )


def _flattened(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """A record that was loaded as plain data is a tree of `Param`s, with None for constants."""
    if isinstance(node, Mapping | list | tuple):
        for step, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _flattened(child, f"{path}.{step}" if path else str(step))
    elif node is not None:
        yield path, node._snapshot(path) if isinstance(node, Param) else node


def load_record(survey: Survey, record: Mapping[str, Any]) -> None:
    if not isinstance(record, Mapping):
        raise TypeError(f"expected a record, such as into_record gives, not {type(record)}")
    checkpoint = record if isinstance(record, Checkpoint) else from_arrays(dict(_flattened(record)))
    with blame(checkpoint.path):
        if checkpoint.positional:
            raise SchemaError(
                "this bincode record was read without a schema, so its tensors have no names",
                hint="Load it with the module or its class: recorder.load(source, Model)",
            )
        if checkpoint.record:
            _check_variants(survey, checkpoint.record.item)
        if checkpoint.envelope and not checkpoint.keys() <= survey.tensors.keys():
            # Try today's names. The module confirms or refutes them, so they need no notice.
            renamed = with_current_fields(
                replace(labelled(checkpoint), notices=Notices()), Limits()
            )
            checkpoint = replace(renamed, notices=checkpoint.notices)
        apply(checkpoint, survey, _WHOLE)
