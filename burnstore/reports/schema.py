"""A crate, a checkpoint or a Hugging Face folder as a folded tree, or as Rust source."""

from .._codec import Slot
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.record import nest
from ..core.errors import ConversionError, OptionError, SchemaError, blame
from ..core.messages import Message
from ..formats.packed import require_unpacked
from ..formats.unreadable import require_readable
from ..locations.base import Location
from ..pipeline.doors import read
from ..pipeline.job import Job
from ..releases import DEFAULT_FOR_FLAT
from ..schema.outline import Part, outline_of_tensors, outline_of_type
from ..schema.roots import top_roots
from ..transforms.trees import with_current_fields


def outline_of_checkpoint(source: Location, job: Job) -> list[Part]:
    """Returns the tree of a checkpoint."""
    with read(source, job) as checkpoint:
        return [
            outline_of_tensors(source.name, checkpoint, dict(checkpoint.module_kinds), job.limits)
        ]


def outline_of_rust(source: Location, job: Job) -> list[Part]:
    """Returns a tree for each model in the source, which is the job's schema."""
    options = job.options
    if options.from_pytorch or options.selection or options.rename:
        raise OptionError(
            "this is Rust source, and has no tensors to select, rename or import",
            path=source.name,
            hint="Drop those options, or name a checkpoint",
        )
    with blame(source.name):
        return [
            outline_of_type(
                each.origin, each.root, options.burn or each.written_for or DEFAULT_FOR_FLAT
            )
            or Part(each.origin)
            for each in top_roots(job.schemas)
        ]


def rust_for(source: Location, job: Job, name: str) -> str:
    """Writes structs that take the checkpoint's tensors, the top one called `name`, and `init`."""
    from ..schema.printing.layouts import lay_out
    from ..schema.printing.models import model_source

    options = job.options
    release, is_import = options.burn or DEFAULT_FOR_FLAT, bool(options.from_pytorch)
    with read(source, job) as checkpoint:
        _require_model(checkpoint)
        checkpoint = with_current_fields(checkpoint, options.limits)
        tree = nest(((name, Slot(name, True)) for name in checkpoint), options.limits)
        layout = lay_out(checkpoint, tree, name, release, is_import, options.norm_first)
        if layout.variants:
            checkpoint.notices.add(
                Message(
                    "a long list of different layers became a Vec of an enum, whose variants are"
                    " part of the names, so convert with this source as {schema}"
                )
            )
        for step, field in layout.renamed.items():
            checkpoint.notices.add(
                Message(
                    "Rust allows no field `{}`, so it is `{}`; convert with this source as"
                    " {schema}",
                    step,
                    field,
                )
            )
        if checkpoint.orientation is not Orientation.BURN:
            checkpoint.notices.add(
                Message(
                    "nothing shows these tensors to be in Burn's layout, so they are bare"
                    " parameters; if they are PyTorch's, pass {from_pytorch} to get Burn's"
                    " modules",
                    from_pytorch=True,
                )
            )
        return model_source(name, layout, checkpoint, tree, release)


def _require_model(checkpoint: Checkpoint) -> None:
    if checkpoint.origin.positional:
        raise SchemaError(
            "a bincode record holds no names for the fields",
            hint=Message("Pass {schema} with another checkpoint of the model"),
        )
    if checkpoint.kind in ("optimizer", "scheduler") or not checkpoint:
        raise ConversionError("this holds no model's tensors", hint="Name the model's checkpoint")
    require_unpacked(checkpoint, checkpoint)
    require_readable(checkpoint.values())
