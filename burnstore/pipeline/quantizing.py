"""`--quantize`: which matrices it takes, under which scheme, and what became of them."""

from collections.abc import Iterator
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.lora import without_factors
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import FLOATS, DType
from ..core.errors import ConversionError, OptionError
from ..core.messages import Message, Use
from ..core.names import glob_matcher
from ..core.questions import BACKEND, Question
from ..quantization.schemes import FIRST_SHARED, FIRST_WITH_TILES, Scheme, spell
from ..releases import RELEASES, Release
from ..releases.backends import backends_seen, ndarray_refuses
from .job import Job
from .options import Options
from .outcome import QuantizeSummary

_DEFAULT_BLOCK, _LONGEST_BLOCK, _WORD_BITS = 32, 255, 32
_UNDECIDED = Message(
    "{quantize} cannot tell whether a Linear or an Embedding holds {{tensors}}, so they stay"
    " floats. To quantize them, pass {schema} or {kind}"
)
_ALREADY = Message(
    "these tensors are already quantized: {{tensors}}. To quantize them again, add {dequantize}",
    dequantize=True,
)
_TURNED = Message(
    "before Burn {}, a backend for CPUs misplaces the blocks of a Linear with the column"
    " layout, so these stay floats: {{tensors}}; to quantize them, pass {block}",
    RELEASES[FIRST_WITH_TILES],
    block=0,
)


def _bits_and_block(options: Options) -> tuple[int, int]:
    assert options.quantize
    bits = int(options.quantize.removeprefix("q"))
    block, word = _DEFAULT_BLOCK if options.block is None else options.block, _WORD_BITS // bits
    # Burn keeps a block's size in a byte, and its GPU kernels read one scale for each word.
    if block > _LONGEST_BLOCK or block % word:
        raise OptionError(
            f"Burn cannot run {options.quantize} in blocks of {block}",
            hint=Message(
                "Give {block} a multiple of {} up to {}, or 0", word, _LONGEST_BLOCK // word * word
            ),
        )
    return bits, block


def require_quantizable(options: Options, target: Target) -> None:
    """Refuses `--quantize` for an output that could not hold its result."""
    _bits_and_block(options)
    if not target.format.is_burns:
        raise OptionError(
            f"{target.label} cannot hold a quantized tensor",
            hint=Message("Write .bpk, or drop {quantize}"),
        )
    if target.release.minor < FIRST_SHARED:
        raise ConversionError(
            f"Burn {target.release} has no packed, quantized tensors",
            hint=Message("Pass {burn} or later", burn=str(RELEASES[FIRST_SHARED])),
        )


def _weights(checkpoint: Checkpoint, job: Job) -> Iterator[tuple[TensorSnapshot, bool]]:
    """Yields the weights of Linears and Embeddings that are not kept, and which are tables."""
    from ..modules.findings import ModuleKinds
    from ..modules.kinds import CONV1D

    kept = glob_matcher(job.options.keep)
    schemas = filter(None, (*job.schemas, checkpoint.schema))
    is_complete = any(schema.has_constants for schema in schemas) or (
        checkpoint.is_from_record and not checkpoint.origin.positional
    )
    kinds = ModuleKinds(checkpoint, job.limits, is_complete)
    for module in kinds.root.walk():
        for field, leaf in module.leaves.items():
            tensor = leaf.tensor
            if len(leaf.shape) != 2 or tensor.dtype.element != "float" or kept(tensor.name):
                continue
            finding = kinds.of(module)
            possible = {finding.kind} if finding.kind else set(finding.choices)
            if field == "weight" and possible and possible <= {"Linear", CONV1D, "Embedding"}:
                yield tensor, finding.kind == "Embedding"
            elif not (module.kind or is_complete):
                checkpoint.notices.tally(_UNDECIDED, tensor.name)


def _coded(tensor: TensorSnapshot, scheme: Scheme) -> TensorSnapshot:
    from ..quantization.codes import Coded

    floats = tensor.data
    if tensor.dtype is not DType.F32:  # what overflows becomes infinite, which coding refuses
        floats = floats.cast(tensor.dtype, DType.F32, lambda *losses: None, False)
    data = Coded(floats, scheme, tensor.name, tensor.nbytes)
    return tensor.replace(dtype=DType.QFLOAT, data=data, tag=spell(scheme, scheme.releases[0]))


def quantize(checkpoint: Checkpoint, job: Job, release: Release) -> Checkpoint:
    """Quantizes the weights of Linears and Embeddings, without reading them yet."""
    from ..transforms.columns import columns_by_bias, columns_test

    options, notices = job.options, checkpoint.notices
    bits, block = _bits_and_block(options)
    minors = release.minor, release.minor
    full = Scheme(minors, f"Q{bits}F", "PackedU32", block=(block,) if block else None)
    # On Flex, a Linear reshapes its weight, which quantizes blocks again by their peaks. Only
    # balanced codes come through that unchanged; with the lowest code the error would grow by 30%.
    balanced = replace(full, value=f"Q{bits}S") if block else full
    misplaces_columns = block and release.minor < FIRST_WITH_TILES
    has_columns = columns_test(columns_by_bias(checkpoint), job.schemas)
    length = block or _WORD_BITS // bits
    coded, has_tables = {}, False
    for tensor, is_table in _weights(without_factors(checkpoint), job):
        if tensor.dtype not in FLOATS:
            notices.tally(_ALREADY, tensor.name)
        elif tensor.shape[1] % length:
            notices.tally(
                "these weights stay floats, because their row length is not a multiple of"
                f" {length}: {{tensors}}",
                tensor.name,
            )
        elif misplaces_columns and not is_table and has_columns(tensor.name) is not False:
            notices.tally(_TURNED, tensor.name)
        elif tensor.nbytes:
            coded[tensor.name] = _coded(tensor, full if is_table else balanced)
            has_tables |= is_table
    if not coded:
        idle = Message(
            "{quantize} found no weight of a Linear or an Embedding that it could quantize"
        )
        if any(tensor.dtype is DType.QFLOAT for tensor in checkpoint.values()):
            idle = Message(
                "{}. To quantize a tensor again, add {dequantize}", idle, dequantize=True
            )
        if job.policy.in_batch:
            notices.add(idle)
        else:
            notices.idle["quantize"] = idle
    elif ndarray_refuses(release, bits):
        text = (
            f"Burn {release}'s NdArray backend cannot load {options.quantize}. Will you use"
            " another backend?"
        )
        notices.ask(Question(BACKEND, text, (Use(quantize="q8"), Use(accept=BACKEND))))
    if has_tables and release.keeps_stored_dtypes:
        asked = DType.F16 if options.half else options.dtype
        rest = {
            asked or t.dtype for n, t in checkpoint.items() if t.dtype in FLOATS and n not in coded
        }
        for dtype in sorted(rest - {DType.F32}):
            text = (
                "A quantized Embedding gives its rows in the device's float type, and Burn cannot"
                f" mix types. Will the device be configured for {dtype}?"
            )
            widening = () if options.half else (Use(dtype="f32"),)
            notices.ask(Question(BACKEND, text, (*widening, Use(accept=BACKEND))))
    return checkpoint.with_values(coded.get(name, tensor) for name, tensor in checkpoint.items())


def summarise_quantizing(
    checkpoint: Checkpoint, options: Options, release: Release
) -> QuantizeSummary | None:
    if not options.quantize:
        return None
    from ..quantization.codes import Coded

    tensors = checkpoint.items()
    coded = {name: each.data for name, each in tensors if isinstance(each.data, Coded)}
    if not coded:
        return None
    bits, block = _bits_and_block(options)
    errors = {name: data.error for name, data in coded.items() if data.error is not None}
    worst = max(errors, key=errors.__getitem__, default=None)
    return QuantizeSummary(
        scheme=f"q{bits} in blocks of {block}" if block else f"q{bits} with one scale a tensor",
        tensors=len(coded),
        bytes_before=sum(data.source_bytes for data in coded.values()),
        bytes_after=sum(data.nbytes for data in coded.values()),
        worst_tensor=worst,
        worst_error=None if worst is None else errors[worst],
        burn=str(release),
        backends=backends_seen(release, bits),
    )
