"""From `--schema` to the candidate roots that it stands for."""

from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.lora import without_factors
from ..core.errors import OptionError, SchemaError, blame
from ..core.payloads import Payload
from ..formats.unreadable import require_readable
from ..locations.base import Address, Location
from ..schema.infer import schema_of
from .index import read_index
from .options import Options


def with_schemas(options: Options) -> Options:
    """The options with `schema` read into its candidate roots: one, or several from Rust source."""
    given = options.schema
    if isinstance(given, Location) and (options.more_rust or is_rust(given)):
        from ..schema.rust import read_rust

        for each in (given, *options.more_rust):
            if not (isinstance(each, Address) and each.is_local):
                hint = "Give the path of Rust source, or any checkpoint of the model"
                raise SchemaError("Rust is read only from a path", path=each.name, hint=hint)
            if options.more_rust and not is_rust(each):
                raise OptionError(
                    "--schema can be repeated only for Rust source, and this is none",
                    path=each.name,
                    hint="Give .rs files and folders of them, or a single checkpoint",
                )
        schemas = read_rust(given.name, options.root, [each.name for each in options.more_rust])
        return replace(options, schema=tuple(schemas), more_rust=())
    if isinstance(given, Location):
        with read_index(given, Options(limits=options.limits)) as given:
            pass
    if not isinstance(given, Checkpoint):
        return options
    with blame(given.origin.name):
        if given.origin.positional:
            raise SchemaError(
                "a bincode record has no names, so it cannot serve as a schema",
                hint="Pass the model's Rust source, or a checkpoint in another format",
            )
        require_readable(given.values())
        schema = schema_of(without_factors(given), options.limits)
    if given.orientation is Orientation.PYTORCH and (options.from_pytorch or options.to_pytorch):
        from ..pytorch.live import TorchSchema

        schema = TorchSchema(**vars(schema), state=_without_data(given), is_mirror=False)
    return replace(options, schema=(schema,))


def _without_data(checkpoint: Checkpoint) -> Checkpoint:
    """Names, shapes and kinds alone, which can travel to a worker."""
    tensors = {name: each.replace(data=Payload()) for name, each in checkpoint.items()}
    return Checkpoint(tensors, module_kinds=dict(checkpoint.module_kinds))


def is_rust(location: Location) -> bool:
    """A folder is a crate unless it holds a Hugging Face model and no Rust."""
    if not (location.is_folder() and (folder := location.folder())):
        return location.name.lower().endswith((".rs", "cargo.toml"))
    from ..formats.shards import weight_files
    from ..schema.rust.crates import rust_files

    return not weight_files(folder) or bool(rust_files(folder.name))
