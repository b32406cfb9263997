"""From `--schema` to the candidate roots that it stands for."""

from collections.abc import Sequence

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation, Origin
from ..checkpoint.lora import without_factors
from ..checkpoint.types import Schema
from ..core.errors import OptionError, SchemaError, blame
from ..core.limits import Limits
from ..core.messages import Message
from ..core.payloads import Payload
from ..formats.unreadable import require_readable
from ..locations.base import Location
from ..schema.infer import schema_of
from .index import read_index
from .job import Job
from .neighbours import Neighbours
from .options import Options


def read_schemas(options: Options) -> tuple[Schema, ...]:
    """Returns one root for a checkpoint or a live model, and several for Rust source."""
    if not options.schema:
        return ()
    first, *more = options.schema
    if isinstance(first, Schema):
        return tuple(each for each in options.schema if isinstance(each, Schema))
    if isinstance(first, Location) and (more or is_rust(first)):
        return read_rust_at(
            [each for each in options.schema if isinstance(each, Location)], options.root
        )
    if isinstance(first, Location):
        with read_index(first, Job(Options(limits=options.limits))) as first:
            pass
    schema = schema_of_checkpoint(first, options.limits)
    if first.orientation is Orientation.PYTORCH and options.from_pytorch is not False:
        from ..pytorch.live import TorchSchema

        schema = TorchSchema(**vars(schema), state=_without_data(first, options), is_mirror=False)
    elif first.history and options.to_pytorch:
        from ..pytorch.exporting import PortedSchema

        schema = PortedSchema(**vars(schema), history=first.history)
    return (schema,)


def read_rust_at(places: Sequence[Location], root: str | None) -> tuple[Schema, ...]:
    from ..schema.rust import read_rust

    for each in places:
        if not each.is_local:
            hint = "Give the path of Rust source, or any checkpoint of the model"
            raise SchemaError("Rust is read only from a path", path=each.name, hint=hint)
        if len(places) > 1 and not is_rust(each):
            raise OptionError(
                Message("{schema} can be repeated only for Rust source, and this is not Rust"),
                path=each.name,
                hint="Give .rs files and folders of them, or a single checkpoint",
            )
    first, *more = (each.name for each in places)
    return tuple(read_rust(first, root, more))


def schema_of_checkpoint(checkpoint: Checkpoint, limits: Limits) -> Schema:
    with blame(checkpoint.origin.name):
        if checkpoint.origin.positional:
            raise SchemaError(
                "a bincode record has no names, so it cannot serve as a schema",
                hint="Pass the model's Rust source, or a checkpoint in another format",
            )
        require_readable(checkpoint.values())
        return schema_of(without_factors(checkpoint), limits)


def _without_data(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    """Keeps only names, shapes, kinds and an export's config, which can travel to a worker."""
    tensors = {name: each.replace(data=Payload()) for name, each in checkpoint.items()}
    config = dict(Neighbours(checkpoint.origin.location).config) if options.to_pytorch else {}
    kinds = dict(checkpoint.module_kinds)
    return Checkpoint(tensors, origin=Origin(config=config), module_kinds=kinds)


def is_rust(location: Location) -> bool:
    """A folder is a crate unless it holds a Hugging Face model and no Rust."""
    if not (location.is_folder() and (folder := location.folder())):
        return location.name.lower().endswith((".rs", "cargo.toml"))
    from ..formats.shards import weight_files
    from ..schema.rust.crates import rust_files

    return not weight_files(folder) or bool(rust_files(folder.name))
