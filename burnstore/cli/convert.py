"""`burnstore convert`."""

from typing import Any

import click

from . import flags

_changing = flags.group(
    click.option("--dtype", type=flags.FLOAT_TYPES, help="Cast every float tensor."),
    click.option("--half", is_flag=True, help="Narrow the usual modules to f16; not BatchNorm."),
    click.option(
        "--keep",
        metavar="GLOB",
        multiple=True,
        help="Exempt tensors from --quantize, or else from the cast.",
    ),
    click.option(
        "--on-overflow",
        type=click.Choice(["error", "inf", "clamp"]),
        help="What to do with a finite value that the new type cannot hold.  [default: error]",
    ),
    click.option("--dequantize", is_flag=True, help="Turn quantized tensors into floats."),
    flags.naming,
    click.option(
        "--save-plan", metavar="FILE", help="Write the plan as TOML, open questions included."
    ),
    click.option(
        "--quantize",
        type=click.Choice(["q8", "q4"]),
        help="Quantize the weights of Linears and Embeddings.",
    ),
    click.option(
        "--block",
        type=click.IntRange(0),
        metavar="N",
        help="Values that share a scale; 0 is the whole tensor.  [default: 32]",
    ),
    click.option("--optimizer-dtype", type=flags.FLOAT_TYPES, help="Cast optimizer state."),
    click.option(
        "--lr-schedule",
        metavar="KIND",
        help="The scheduler, where its record does not tell: linear, cosine, noam or step.",
    ),
)
_writing = flags.group(
    click.option("--burn", metavar="VERSION", help="The Burn release that must read the output."),
    click.option(
        "--gzip-level",
        type=click.IntRange(0, 9),
        metavar="N",
        help="Compress with zlib at this level: far slower, and smaller for JSON.",
    ),
    click.option(
        "--metadata",
        metavar="KEY VALUE",
        nargs=2,
        multiple=True,
        help="Set a key of the metadata; an empty value removes it.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace an output that exists."),
    click.option("--dry-run", is_flag=True, help="Print the plan, and write nothing."),
    click.option("--verify", is_flag=True, help="Read the output back before it takes its name."),
    click.option(
        "--no-sync", is_flag=True, help="Skip fsync: faster, but not safe from a power cut."
    ),
)
_batch = flags.group(
    click.option("--out-dir", metavar="DIR", help="Convert every SRC into this folder."),
    click.option(
        "--jobs",
        "-j",
        type=click.IntRange(1),
        metavar="N",
        help="Worker processes.  [default: one for each core]",
    ),
    click.option("--cluster", metavar="ADDRESS", help="Work on the Dask cluster at this address."),
    click.option(
        "--copy-others",
        is_flag=True,
        default=None,
        help="Also copy the files that are no checkpoints.",
    ),
    click.option("--skip", metavar="GLOB", multiple=True, help="Leave these files out."),
    click.option("--report", metavar="FILE", help="Write a JSON line about each file."),
)


@click.command(short_help="Convert checkpoints to another format or precision.")
@click.argument(
    "paths", metavar="SRC DST | SRC... --out-dir DIR --to FORMAT", nargs=-1, required=True
)
@click.option("--to", metavar="FORMAT", help="The format to write, where no name tells it.")
@_batch
@_changing
@flags.reading
@_writing
def convert(paths: tuple[str, ...], to: str | None, no_sync: bool, **given: Any) -> None:
    """Convert the checkpoint SRC to DST, or files, globs and folders into a folder.

    A source's format comes from its content, and a destination's from its name: .bpk, .mpk,
    .mpk.gz, .bin, .bin.gz, .json, .json.gz or .safetensors.

    A batch mirrors the tree under --out-dir and passes over files that are no checkpoints. Run
    again, it does only what is left.
    """
    given["sync"] = not no_sync
    batch = {name: given.pop(name) for name in ("out_dir", "jobs", "cluster", "report")}
    for_batch = {name: given.pop(name) or None for name in ("copy_others", "skip")}
    if batch["out_dir"] is not None:
        if to is None:
            raise click.UsageError("--out-dir needs --to FORMAT, such as --to bpk")
        from .batch import convert_batch

        convert_batch(paths, to, given | for_batch, **batch)
    elif idle := [name for name, value in (batch | for_batch).items() if value is not None]:
        flag = idle[0].replace("_", "-")
        raise click.UsageError(f"--{flag} is for a batch: add --out-dir DIR and --to FORMAT")
    elif len(paths) != 2:
        raise click.UsageError("give one source and one destination, or --out-dir DIR --to FORMAT")
    else:
        _convert_one(paths[0], paths[1], to, given)


def _convert_one(source: str, destination: str, to: str | None, given: dict[str, Any]) -> None:
    from ..core.errors import counted, printable
    from ..locations import locate
    from ..pipeline.doors import write
    from .display import show_notices, size_text, working
    from .quantizing import show_quantizing

    with working(given, to=to) as options:
        place = locate(destination)
        report = write(locate(source), place, options)
    show_notices(report.notices)
    if report.status == "planned":
        click.echo("\n".join(report.plan))
        return
    for line in report.plan:
        click.echo(line, err=True)
    click.echo(
        f"{printable(place.name)}: {counted(report.tensors, 'tensor')},"
        f" {size_text(report.bytes_read)} to {size_text(report.bytes_written)}"
        f" in {report.seconds:.2f} s",
        err=place.is_standard_output,
    )
    show_quantizing([report])
