"""PEFT adapters as inputs: the one that the user names, and one that lies beside a source."""

import re
from contextlib import ExitStack, closing

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..core.errors import ConversionError, OptionError, blame
from ..core.messages import Message, Placeholder, Use
from ..core.payloads import Span
from ..core.questions import UNTUNED, Question
from ..locations.base import Location
from ..transforms.casts import Caster
from .index import read_index
from .job import AdapterFiles, Job
from .neighbours import ADAPTER_CONFIG, Neighbours, read_config
from .options import Options

_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_BASE_MODEL = re.compile(r"(pytorch_)?model\b.*\.(safetensors|bin|json)")


def find_adapter(place: Location) -> AdapterFiles:
    """Reads the settings of the adapter in a folder, or of the one whose file is named."""
    from ..pytorch.peft import lora_settings

    place.status()
    folder = place.folder()
    if not (folder and (config := folder.child(ADAPTER_CONFIG)).is_file()):
        cause = f"this folder has no {ADAPTER_CONFIG}, so the adapter's scale is unknown"
        raise OptionError(cause, path=place.name, hint="Name the folder that PEFT saved")
    with blame(config.name):
        settings = lora_settings(read_config(config))
    is_named = place.is_file() and place.basename != ADAPTER_CONFIG
    files = map(folder.child, [place.basename] if is_named else _WEIGHTS)
    if not (weights := next((file for file in files if file.is_file()), None)):
        cause = f"this folder holds no {' or '.join(_WEIGHTS)}"
        raise OptionError(cause, path=folder.name, hint="Name the folder that PEFT saved")
    return AdapterFiles(weights, settings)


def digest_weights(adapter: AdapterFiles) -> str:
    from hashlib import blake2b

    hashed = blake2b()
    with closing(adapter.weights.open()) as source:
        for chunk in Span(source, 0, source.size).chunks():
            hashed.update(chunk)
    return hashed.hexdigest()


def open_adapter(job: Job, files: ExitStack) -> Checkpoint | None:
    """Indexes the adapter's tensors, if the job has an adapter."""
    if job.adapter is None:
        return None
    adapter = read_index(job.adapter.weights, Job(Options(limits=job.limits)))
    files.callback(adapter.origin.close)
    return adapter


def ask_about_adapter_beside(source: Checkpoint, job: Job, neighbours: Neighbours) -> None:
    """transformers would load the folder tuned. But the weights may have been merged already."""
    place, policy = source.origin.location, job.policy
    is_only_listed = policy.reads_in_order or policy.shows_no_values
    if not place or is_only_listed or source.orientation is Orientation.BURN:
        return
    if not (_BASE_MODEL.fullmatch(place.basename) or place.is_folder()):
        return
    if not (folder := neighbours.adapter_folder) or _holds_factors(source):
        return
    if job.adapter and job.adapter.weights.parent().key == folder.key:
        return
    text = (
        "There is a PEFT adapter in the same folder as these weights. Merge it, or use the weights"
        " without it?"
    )
    merging = () if job.adapter else (Use(adapter=folder.name or "."),)
    source.notices.ask(Question("adapter", text, (*merging, Use(accept=UNTUNED))))


def _holds_factors(checkpoint: Checkpoint) -> bool:
    """Whether the tensors are those of a PEFT adapter, or of a model that still wears one."""
    return any(name.startswith("base_model.model.") and ".lora_" in name for name in checkpoint)


def require_no_factors(checkpoint: Checkpoint) -> None:
    """Refuses to import an adapter by its own names, which no Burn model has."""
    if _holds_factors(checkpoint):
        raise ConversionError(
            "this holds the factors of a PEFT LoRA adapter, which mean nothing without its scale",
            hint=Message(
                "Convert the base model, and name the adapter's folder with {adapter}",
                adapter=Placeholder("PATH"),
            ),
        )


def with_adapter(source: Checkpoint, adapter: Checkpoint | None, job: Job) -> Checkpoint:
    """Merges the adapter into the source, if there is one."""
    if adapter is None or job.adapter is None:
        return source
    from ..pytorch.peft import merge_adapter

    if source.orientation in (Orientation.BURN, Orientation.FOREIGN):
        raise ConversionError(
            f"a PEFT adapter needs PyTorch's layout, and this is in {source.orientation.value}",
            hint=Message("Give {adapter} where the original model is converted"),
        )
    caster = Caster(source.notices, job.options.on_overflow)
    return merge_adapter(
        source, adapter, job.adapter.settings, caster, job.options.dtype, job.limits
    )
