"""The journal's digest of a batch's options. Journals hold it, so its text must never change.

That is why this module lists fields itself: a type may gain or lose one without outdating a batch.
"""

import re
from dataclasses import is_dataclass
from hashlib import blake2b
from typing import Any

from ..checkpoint.record import SOME_CONSTANT
from ..locations.nodes import Carried
from ..pipeline.options import Options
from ..pytorch.live import TorchSchema

_IDLE = {
    "overwrite",
    "dry_run",
    "verify",
    "sync",
    "limits",
    "schema",
    "to",
    "policy",
    "progress",
    "listener",
    "more_rust",
    "storage_options",
    "save_plan",
    "copy_others",
    "skip",
}
_FIELDS = {
    "Schema": "root origin tensors in_field_order example has_constants kinds release written_for"
    " fallback features verbatim",
    "Release": "minor stamp dtype_names constants_take_a_byte arrays_are_counted has_phantom"
    " ids_are_numbers bool_names_its_store collapses_constants has_records has_burnpack"
    " pads_burnpack counts_in_tuples has_scalars",
    "KnownTensor": "shape dtype param_id",
    "Verbatim": "release tensors tail doubt",
    "Const": "",
    "Unit": "",
    "Value": "rust",
    "Tensor": "element rank is_param",
    "Struct": "name fields builtin",
    "Enum": "name variants default",
    "Option": "inner",
    "Vec": "item array",
    "Items": "items form",
    "IdMap": "value",
    "Builtin": "name",
    "Collapsing": "inner",
    "Unknown": "cause place hint",
}


def digest(value: object) -> str:
    return blake2b(ascii(value).encode(), digest_size=12).hexdigest()


def options_digest(options: Options) -> str:
    """Covers the format, the schema, and each option that shapes an output and is set."""
    assert options.to
    defaults = vars(Options())
    shaping = {
        name: _plain(value)
        for name, value in vars(options).items()
        if name not in _IDLE
        and value != defaults[name]
        and (name, value) != ("from_pytorch", False)
    }
    settings = [key for each in options.schemas[:1] for key, on in each.settings.items() if on]
    if settings and (options.from_pytorch or options.to_pytorch):
        shaping["settings"] = sorted(settings)
    return digest((options.to.label, sorted(shaping.items()), _spell(options.schemas, False)))


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return sorted(value.items())
    if isinstance(value, Carried):
        return blake2b(value.read_bytes()).hexdigest()
    return (value.pattern, value.flags) if isinstance(value, re.Pattern) else str(value)


def _spell(value: Any, seen_in_file: bool) -> str:
    name = next((cls.__name__ for cls in type(value).__mro__ if cls.__name__ in _FIELDS), "")
    if name and is_dataclass(value):
        parts = {field: getattr(value, field) for field in _FIELDS[name].split()}
        if name == "Schema":
            seen_in_file = parts["release"] is not None
        if name == "Value" and seen_in_file:
            parts["rust"] = None
        if parts.get("form") == "uniform":
            parts["form"] = "tuple"
        spelled = [f"{field}={_spell(part, seen_in_file)}" for field, part in parts.items()]
        if isinstance(value, TorchSchema) and value.is_mirror:
            name = "TorchSchema"
            spelled.append(f"state=<Checkpoint '<arrays>': None, {len(value.state)} tensors>")
        return f"{name}({', '.join(spelled)})"
    if type(value) is dict:
        items = ", ".join(f"{key!r}: {_spell(each, seen_in_file)}" for key, each in value.items())
        return f"{{{items}}}"
    if type(value) in (list, tuple):
        items = ", ".join(_spell(each, seen_in_file) for each in value)
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    return "<burnstore.core.record.SomeConstant object" if value is SOME_CONSTANT else repr(value)
