"""Transfer a whole record into a module."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...checkpoint import Checkpoint
from ...checkpoint.record import Node
from ...core.errors import SchemaError, blame
from ...core.limits import Limits
from ...core.notices import Notices
from ...pipeline.memory import from_arrays
from ...pipeline.parsers import parse_flag
from ...transforms.trees import with_current_fields
from ..weights.apply import Transfer, apply_to
from ..weights.results import ApplyResult
from .param import Param
from .survey import Survey


def _check_variants(survey: Survey, tree: Node) -> None:
    """Refuses other variants than the module's. One that holds no tensor shows in no name."""
    for path, variant in survey.variants.items():
        node = tree
        for step in filter(None, path.split(".")):
            if type(node) is list and step.isdigit() and int(step) < len(node):
                node = node[int(step)]
            else:
                node = node.get(step) if type(node) is dict else None
        if type(node) is dict and len(node) == 1 and variant not in node:
            raise SchemaError(
                f"the record has the variant {next(iter(node))}, and the module has {variant}",
                tensor=path,
                hint="Build the module as the one that was saved",
            )


def _flatten(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors of a record that was loaded as plain data: `Param`s, and None for constants."""
    if isinstance(node, Mapping | list | tuple):
        for step, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _flatten(child, f"{path}.{step}" if path else str(step))
    elif node is not None:
        yield path, node._snapshot(path) if isinstance(node, Param) else node


def load_record(survey: Survey, record: Mapping[str, Any], allow_unused: bool) -> None:
    if not isinstance(record, Mapping):
        raise TypeError(f"expected a record, such as into_record gives, not {type(record)}")
    checkpoint = record if isinstance(record, Checkpoint) else from_arrays(dict(_flatten(record)))
    transfer = Transfer(allow_unused=parse_flag("allow_unused", allow_unused), keeps_dtypes=True)
    apply_record(checkpoint, survey, replace(transfer, has_allow_partial=False))


def apply_record(checkpoint: Checkpoint, survey: Survey, transfer: Transfer) -> ApplyResult:
    """Loads a checkpoint of any format, and holds a record to the module's variants."""
    with blame(checkpoint.origin.name):
        if checkpoint.origin.positional:
            raise SchemaError(
                "this bincode record was read without a schema, so its tensors have no names",
                hint="Load it with the module or its class: recorder.load(source, Model)",
            )
        if checkpoint.record:
            _check_variants(survey, checkpoint.record.item)
        if checkpoint.is_from_record and not checkpoint.keys() <= survey.tensors.keys():
            # Try today's names. The module confirms or refutes them, so they need no notice.
            renamed = with_current_fields(replace(checkpoint, notices=Notices()), Limits())
            checkpoint = replace(renamed, notices=checkpoint.notices)
        return apply_to(checkpoint, survey, transfer)
