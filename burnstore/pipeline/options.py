"""The one declaration of every option: its type, parser, flag and help.

The command line, the checking of keywords and a batch's fingerprint all follow from these. So does
`keywords.py`, which `tools/generate_keywords.py` writes for type checkers.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

from ..core.dtypes import DType, float_type
from ..core.errors import OptionError
from ..core.frozen import frozen
from ..core.limits import Limits
from ..core.messages import Message, Use
from ..core.names import Selection
from ..releases import Release, parse_release
from .declarations import Declaration, Group, option
from .parsers import (
    limits_from_settings,
    parse_accepted,
    parse_address,
    parse_alpha,
    parse_check,
    parse_count,
    parse_function,
    parse_gzip_level,
    parse_limits,
    parse_lr_schedule,
    parse_metadata,
    parse_pairs,
    parse_place,
    parse_reader,
    parse_renames,
    parse_scalars,
    parse_schemas,
    parse_target,
    parse_text,
    parse_texts,
)

if TYPE_CHECKING:
    from ..checkpoint import Checkpoint, Scalar
    from ..checkpoint.facts import Target
    from ..checkpoint.types import Schema
    from ..locations.base import Location
    from ..streams.sources import Progress
    from ..transforms.renames import Rename
    from .parsers import CheckFunction


@frozen
class Options:
    """What the user gave, checked. No step changes it."""

    schema: tuple[Location | Checkpoint | Schema, ...] = option(
        (),
        Group.READING,
        "A Rust file, a crate folder, or another checkpoint of the same model.",
        accepts="object",
        locate=parse_schemas,
        metavar="PATH",
        repeats=True,
        shapes_output=False,
    )
    root: str | None = option(
        None,
        Group.READING,
        "The struct that is the whole model, if several in the schema fit.",
        accepts="str",
        parse=parse_text,
        metavar="NAME",
        shapes_output=False,
    )
    source_burn: Release | None = option(
        None,
        Group.READING,
        "The Burn release that wrote the source, if the file does not show it.",
        accepts="str",
        parse=parse_release,
        metavar="VERSION",
    )
    key: str | None = option(
        None,
        Group.READING,
        "The entry of a .pt file, or the part of a combined record, to read.",
        accepts="str | int",
        parse=str,
        metavar="NAME",
    )
    limits: Limits = option(
        Limits(),
        Group.READING,
        "Change a limit on untrusted files, such as depth=500.",
        accepts="Limits",
        parse=parse_limits,
        metavar="NAME=N",
        repeats=True,
        flag="--limit",
        from_shell=limits_from_settings,
        shapes_output=False,
    )
    storage_options: Mapping[str, Any] = option(
        {}, Group.READING, accepts="Mapping[str, Any]", parse=dict, shapes_output=False
    )
    progress: Progress | None = option(
        None,
        Group.READING,
        accepts="Progress",
        parse=parse_function,
        shapes_output=False,
        travels=False,
    )
    accept: tuple[str, ...] = option(
        (),
        Group.READING,
        "Answer yes to the question of this name.",
        accepts="Globs",
        parse=parse_accepted,
        metavar="NAME",
        repeats=True,
        shapes_output=False,
    )

    include: tuple[str, ...] = option(
        (),
        Group.NAMING,
        "Take only these tensors.",
        accepts="Globs",
        parse=parse_texts,
        metavar="GLOB",
        repeats=True,
    )
    exclude: tuple[str, ...] = option(
        (),
        Group.NAMING,
        "Leave these tensors out.",
        accepts="Globs",
        parse=parse_texts,
        metavar="GLOB",
        repeats=True,
    )
    rename: tuple[Rename, ...] = option(
        (),
        Group.NAMING,
        "Rename tensors. Several renames apply in order.",
        accepts="Renames",
        parse=parse_renames,
        metavar="REGEX TEXT",
        repeats=True,
    )
    from_pytorch: bool | None = option(
        None,
        Group.NAMING,
        "Change PyTorch's names and layout to Burn's, or keep them. By default they are changed"
        " where a PyTorch file goes to one of Burn's formats.",
        flag="--from-pytorch/--keep-layout",
    )
    to_pytorch: bool = option(False, Group.NAMING, "Change Burn's names and layout to PyTorch's.")
    kind: tuple[tuple[str, object], ...] = option(
        (),
        Group.NAMING,
        "Say which of Burn's modules these are, such as Linear or Embedding.",
        accepts="KindRules",
        parse=parse_pairs,
        metavar="GLOB KIND",
        repeats=True,
    )
    norm_first: bool | None = option(
        None,
        Group.NAMING,
        "Whether the transformer layers normalise first, which reorders their norms.",
        flag="--norm-first/--no-norm-first",
    )
    strict: bool = option(
        False,
        Group.NAMING,
        "Fail instead of inferring a layer's kind from its name, such as Linear from q_proj.",
    )
    merge_lora: float | None = option(
        None,
        Group.NAMING,
        "Merge Burn's LoRA adapters into their weights. Give the alpha that they were trained"
        " with.",
        accepts="float",
        parse=parse_alpha,
        metavar="ALPHA",
        from_shell=float,
    )
    adapter: Location | None = option(
        None,
        Group.NAMING,
        "Merge this PEFT LoRA adapter into the source.",
        accepts="PathLike",
        locate=parse_place,
        metavar="PATH",
        shapes_output=False,
    )

    fuse: bool = option(
        False,
        Group.PORTING,
        "With --to-pytorch, join the weights of attention and of recurrent gates as PyTorch's own"
        " layers do.",
    )
    match: bool = option(
        False,
        Group.PORTING,
        "Propose which tensor goes to which field of the schema, where their names differ.",
    )
    rotary: str | None = option(
        None,
        Group.PORTING,
        "Reorder the rows of q and k for Burn's RotaryEncoding, or keep their order.",
        choices=("reorder", "keep"),
    )
    allow_missing: tuple[str, ...] = option(
        (),
        Group.PORTING,
        "Let the output lack these fields of the schema.",
        accepts="Globs",
        parse=parse_texts,
        metavar="GLOB",
        repeats=True,
    )
    plan: Location | None = option(
        None,
        Group.PORTING,
        "Follow a saved plan. With --to-pytorch, undo it.",
        accepts="PathLike",
        locate=parse_place,
        metavar="FILE",
        shapes_output=False,
    )

    save_plan: Location | None = option(
        None,
        Group.CHANGING,
        "Save where each tensor goes as a TOML plan, with any open questions.",
        accepts="PathLike",
        locate=parse_place,
        metavar="FILE",
        shapes_output=False,
    )
    dtype: DType | None = option(
        None,
        Group.CHANGING,
        "Cast every float tensor.",
        accepts="FloatType",
        parse=float_type,
        metavar="f16|bf16|f32|f64",
    )
    half: bool = option(
        False,
        Group.CHANGING,
        "Cast Linears, Embeddings, convolutions and norms to f16, but not BatchNorm.",
    )
    keep: tuple[str, ...] = option(
        (),
        Group.CHANGING,
        "Do not quantize these tensors. Without --quantize, do not cast them.",
        accepts="Globs",
        parse=parse_texts,
        metavar="GLOB",
        repeats=True,
    )
    on_overflow: str = option(
        "error",
        Group.CHANGING,
        "What to do with a finite value that the new type cannot hold.  [default: error]",
        choices=("error", "inf", "clamp"),
    )
    dequantize: bool = option(False, Group.CHANGING, "Turn quantized tensors into floats.")
    optimizer_dtype: DType | None = option(
        None,
        Group.CHANGING,
        "Cast optimizer state.",
        accepts="FloatType",
        parse=float_type,
        metavar="f16|bf16|f32|f64",
    )

    quantize: str | None = option(
        None, Group.WRITING, "Quantize the weights of Linears and Embeddings.", choices=("q8", "q4")
    )
    block: int | None = option(
        None,
        Group.WRITING,
        "How many quantized values share a scale; 0 means the whole tensor.  [default: 32]",
        accepts="int",
        parse=parse_count,
        metavar="N",
        from_shell=int,
    )
    metadata: Mapping[str, str | None] = option(
        {},
        Group.WRITING,
        "Set a key of the metadata; an empty value removes it.",
        accepts="Mapping[str, str | None]",
        parse=parse_metadata,
        metavar="KEY VALUE",
        repeats=True,
    )
    burn: Release | None = option(
        None,
        Group.WRITING,
        "The Burn release that must read the output.",
        accepts="str",
        parse=parse_reader,
        metavar="VERSION",
    )
    lr_schedule: str | None = option(
        None,
        Group.WRITING,
        "The scheduler, if its record does not show which: linear, cosine, noam or step.",
        accepts="Schedule",
        parse=parse_lr_schedule,
        metavar="KIND",
    )
    gzip_level: int | None = option(
        None,
        Group.WRITING,
        "Compress with zlib at this level, 0 to 9: far slower, and smaller for JSON.",
        accepts="int",
        parse=parse_gzip_level,
        metavar="N",
        from_shell=int,
    )
    overwrite: bool = option(
        False, Group.WRITING, "Replace an output that exists.", shapes_output=False
    )
    dry_run: bool = option(
        False, Group.WRITING, "Show what would be written, and write nothing.", shapes_output=False
    )
    verify: bool = option(
        False,
        Group.WRITING,
        "Compare the output with its source before renaming it into place.",
        shapes_output=False,
    )
    check: tuple[str, ...] | CheckFunction | None = option(
        None,
        Group.WRITING,
        "Run this command on a draft of the output, and keep the draft only if it exits with"
        " 0. If a convention such as the rotary order is unknown, try each answer.",
        accepts="Check",
        parse=parse_check,
        metavar="COMMAND",
    )
    sync: bool = option(
        True,
        Group.WRITING,
        "Skip fsync: faster, but not safe from a power cut.",
        flag="--no-sync",
        shapes_output=False,
    )

    jobs: int | None = option(
        None,
        Group.BATCH,
        "How many files to convert at once.  [default: one per core]",
        accepts="int",
        parse=partial(parse_count, least=1),
        metavar="N",
        flag="--jobs -j",
        from_shell=int,
        shapes_output=False,
    )
    cluster: str | None = option(
        None,
        Group.BATCH,
        "Work on the Dask cluster at this address.",
        accepts="str",
        parse=parse_address,
        metavar="ADDRESS",
        shapes_output=False,
    )
    copy_others: bool = option(
        False, Group.BATCH, "Also copy the files that are not checkpoints.", shapes_output=False
    )
    skip: tuple[str, ...] = option(
        (),
        Group.BATCH,
        "Leave these files out.",
        accepts="Globs",
        parse=parse_texts,
        metavar="GLOB",
        repeats=True,
        shapes_output=False,
    )
    report: Location | None = option(
        None,
        Group.BATCH,
        "Write a JSON line about each file.",
        accepts="PathLike",
        locate=parse_place,
        metavar="FILE",
        shapes_output=False,
    )

    to: Target | None = option(
        None,
        Group.OWN,
        "The format to write, if DST's name does not give it.",
        parse=parse_target,
        metavar="FORMAT",
    )
    out_dir: Location | None = option(
        None,
        Group.OWN,
        "Convert every SRC into this folder.",
        locate=parse_place,
        metavar="DIR",
        shapes_output=False,
    )
    like: Location | Checkpoint | None = option(
        None, Group.OWN, locate=parse_place, shapes_output=False
    )
    scalars: Mapping[str, Scalar] = option({}, Group.OWN, parse=parse_scalars)

    def __post_init__(self) -> None:
        for first, second in _EXCLUSIVE:
            if self.has(first) and self.has(second):
                cause = Message("{} and {} contradict each other", mention(first), mention(second))
                raise OptionError(cause, hint="Pass one")
        for name in _IMPORTING:
            if self.has(name) and self.from_pytorch is False:
                cause = Message(
                    "{} and {from_pytorch} contradict each other", mention(name), from_pytorch=False
                )
                raise OptionError(cause, hint="Pass one")
        for name, partners in _NEEDS:
            if self.has(name) and not any(map(self.has, partners)):
                cause = Message("{} does nothing alone", mention(name))
                raise OptionError(cause, hint=Message("Add {}", mention(partners[0])))

    @property
    def asks_for_port(self) -> bool:
        """Whether an option was given that only a port can use."""
        return bool(self.from_pytorch) or any(map(self.has, _IMPORTING))

    def has(self, name: str) -> bool:
        """Whether the option was given. A switch that is off was not."""
        value = getattr(self, name)
        return value is not None and value is not False and value != ()

    @property
    def selection(self) -> Selection:
        return Selection(self.include, self.exclude)

    def __getstate__(self) -> dict[str, Any]:
        stays = {name for name, each in DECLARATIONS.items() if each.locate or not each.travels}
        return {name: value for name, value in vars(self).items() if name not in stays}


DECLARATIONS: dict[str, Declaration] = {
    each.name: each.metadata["declaration"] for each in fields(Options)
}
_EXCLUSIVE = (
    ("half", "dtype"),
    ("from_pytorch", "to_pytorch"),
    ("match", "to_pytorch"),
    ("save_plan", "to_pytorch"),
    ("plan", "kind"),
    ("quantize", "to_pytorch"),
    ("jobs", "cluster"),
)
_IMPORTING = ("plan", "match", "save_plan")
_NEEDS = (
    ("fuse", ["to_pytorch"]),
    ("match", ["schema"]),
    ("block", ["quantize"]),
)
"""Each option that does nothing without one of some others."""


def mention(name: str) -> Use:
    """Names an option in a message, with no value unless it is a switch."""
    return Use(**{name: True if DECLARATIONS[name].is_switch else None})
