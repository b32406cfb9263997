"""A crate, a checkpoint or a Hugging Face folder as a folded tree, or as Rust source."""

from dataclasses import replace

from .._codec import Slot
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.record import nest
from ..core.errors import ConversionError, OptionError, SchemaError, blame
from ..formats.packed import require_unpacked
from ..formats.unreadable import require_readable
from ..locations.base import Location
from ..pipeline.doors import read
from ..pipeline.options import Options
from ..pipeline.schemas import is_rust, with_schemas
from ..releases import DEFAULT_FOR_FLAT
from ..schema.outline import Part, outline_of_tensors, outline_of_type
from ..schema.roots import top_roots
from ..transforms.trees import with_current_fields


def outline(source: Location, options: Options, root: str | None) -> list[Part]:
    """The tree of a checkpoint, or one for each model that Rust source declares."""
    if not is_rust(source):
        with read(source, _with_root(options, root)) as checkpoint:
            kinds = dict(checkpoint.module_kinds)
            return [outline_of_tensors(source.name, checkpoint, kinds, options.limits)]
    if options.from_pytorch or options.include or options.exclude or options.rename:
        raise OptionError(
            "this is Rust source, and has no tensors to select, rename or import",
            path=source.name,
            hint="Drop those options, or name a checkpoint",
        )
    more = (options.schema, *options.more_rust) if isinstance(options.schema, Location) else ()
    schemas = with_schemas(replace(options, schema=source, more_rust=more, root=root)).schemas
    with blame(source.name):
        return [
            outline_of_type(
                each.origin, each.root, options.burn or each.written_for or DEFAULT_FOR_FLAT
            )
            or Part(each.origin)
            for each in top_roots(schemas)
        ]


def rust_for(source: Location, options: Options, root: str | None) -> str:
    """Structs that take the checkpoint's tensors, the top one called `root`, and their `init`."""
    from ..schema.printing.layouts import lay_out
    from ..schema.printing.models import model_source

    if is_rust(source):
        raise OptionError(
            "this is Rust source already",
            path=source.name,
            hint="Drop --rust, or name a checkpoint",
        )
    release, is_import = options.burn or DEFAULT_FOR_FLAT, bool(options.from_pytorch)
    with read(source, _with_root(options, root)) as checkpoint:
        _require_model(checkpoint)
        checkpoint = with_current_fields(checkpoint, options.limits)
        tree = nest(((name, Slot(name, True)) for name in checkpoint), options.limits)
        name = root if root and options.schema is None else "Model"
        layout = lay_out(checkpoint, tree, name, release, is_import, options.norm_first)
        if layout.variants:
            checkpoint.notices.add(
                "a long list of different layers became a Vec of an enum, whose variants are part"
                " of the names; so convert with this source as --schema"
            )
        for step, field in layout.renamed.items():
            checkpoint.notices.add(
                f"Rust allows no field `{step}`, so it is `{field}`; convert with this source as"
                " --schema"
            )
        if checkpoint.orientation is not Orientation.BURN:
            checkpoint.notices.add(
                "nothing shows these tensors to be in Burn's layout, so they are bare parameters;"
                " if they are PyTorch's, pass --from-pytorch to get Burn's modules"
            )
        return model_source(name, layout, checkpoint, tree, release)


def _with_root(options: Options, root: str | None) -> Options:
    return options if options.schema is None else replace(options, root=root)


def _require_model(checkpoint: Checkpoint) -> None:
    if checkpoint.origin.positional:
        raise SchemaError(
            "a bincode record holds no names for the fields",
            hint="Pass --schema with another checkpoint of the model",
        )
    if checkpoint.kind in ("optimizer", "scheduler") or not checkpoint:
        raise ConversionError("this holds no model's tensors", hint="Name the model's checkpoint")
    require_unpacked(checkpoint, checkpoint)
    require_readable(checkpoint.values())
