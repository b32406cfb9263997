"""Builds each architecture of the installed transformers, and records what its modules are.

    python tools/survey_transformers.py FOLDER

It writes a JSON file for each `model_type`, and skips those that are there already.
`generate_families.py` makes burnstore's table from them. Models are built without their weights,
with default widths and a few layers, and their norms are run. Those with a rotary encoding or a
fused layer are then built small, for `probe_conventions.py` to run.
"""

import copy
import inspect
import json
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # some default configs name a backbone to download

import torch
import transformers
from probe_conventions import FUSED_ATTENTION, FUSED_GATE, build_small, probe_conventions
from torch import nn
from transformers.models.auto import modeling_auto
from transformers.pytorch_utils import Conv1D

MOST_LAYERS, MOST_SECONDS = 4, 15
LAYER_COUNT = re.compile(r"(num_|n_)?((hidden|encoder|decoder)_)?layers?|depth")
# A model with a head holds the base model too.
TASKS = (
    "IMAGE_TEXT_TO_TEXT",
    "SEQ_TO_SEQ_CAUSAL_LM",
    "SPEECH_SEQ_2_SEQ",
    "PRETRAINING",
    "MASKED_LM",
    "CAUSAL_LM",
    "OBJECT_DETECTION",
)
GAPS = {"num_key_value_heads": 1, "head_dim": 64, "vocab_size": 99}
GAPS |= dict.fromkeys(("n_routed_experts", "n_shared_experts", "num_experts_per_tok"), 2)
BY_CLASS = ((nn.Embedding, "Embedding"), (nn.Linear, "Linear"), (Conv1D, "Conv1D"))


def list_classes() -> dict[str, list[str]]:
    """Returns the names of the model classes of each model_type, the most complete first."""
    first = [f"MODEL_FOR_{task}_MAPPING_NAMES" for task in TASKS] + ["MODEL_MAPPING_NAMES"]
    others = [name for name in vars(modeling_auto) if re.fullmatch("MODEL_.*_NAMES", name)]
    classes: dict[str, list[str]] = {}
    for mapping in dict.fromkeys(first + others):
        for model_type, names in getattr(modeling_auto, mapping).items():
            known = classes.setdefault(model_type, [])
            known += [names] if isinstance(names, str) else names
    return {model_type: list(dict.fromkeys(names)) for model_type, names in classes.items()}


def drop_layers(config: Any) -> None:
    for key, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            drop_layers(value)
        elif LAYER_COUNT.fullmatch(key) and type(value) is int:
            setattr(config, key, min(value, MOST_LAYERS))


def fill_gaps(config: Any) -> None:
    """Gives a value to the sizes that some default configs leave as None."""
    for key, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            fill_gaps(value)
        elif value is None and key in GAPS:
            setattr(config, key, GAPS[key])


def fit_sections(config: Any) -> None:
    """Makes the three sections of a multimodal rotary encoding add up, as some defaults do not."""
    config = config.get_text_config()
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    pairs = int(size * config.rope_parameters.get("partial_rotary_factor", 1)) // 2
    config.rope_parameters["mrope_section"] = [pairs // 3, pairs // 3, pairs - pairs // 3 * 2]


def build_model(model_type: str, class_names: list[str]) -> Any:
    problem = None
    for name in class_names[:2]:
        for changes in ([drop_layers], [], [drop_layers, fill_gaps]):
            try:
                config = transformers.AutoConfig.for_model(model_type)
                for change in changes:
                    change(config)
                with torch.device("meta"):
                    return getattr(transformers, name)(config)
            except Exception as error:  # a default config need not be a valid one
                problem = error
    raise ValueError(repr(problem))


def run_norm(module: nn.Module, inputs: torch.Tensor, scale: float) -> torch.Tensor:
    for name, parameter in module.named_parameters():
        parameter.fill_(scale if name == "weight" else 0)
    is_gated = len(inspect.signature(module.forward).parameters) > 1
    try:
        output = module(inputs)
    except (TypeError, AttributeError):
        if not is_gated:
            raise
        output = module(inputs, torch.ones_like(inputs))
    return output[0] if isinstance(output, tuple) else output


def probe_norm(module: nn.Module) -> tuple[str, bool] | None:
    """Runs a module. If it is a norm, returns its kind and whether it adds 1 to its scale."""
    module = copy.deepcopy(module).to_empty(device="cpu").float().eval()
    shape = tuple(module.weight.shape)
    for size in ((2, 3, *shape), (2, *shape, 3, 3), (2, *shape, 3), (2, *shape, 3, 3, 3)):
        inputs = torch.randn(size, generator=torch.Generator().manual_seed(0)) * 10
        try:
            usual, wider, shifted = (
                run_norm(module, x, 1) for x in (inputs, inputs * 3, inputs + 9)
            )
            at_zero, at_minus_one = (run_norm(module, inputs, scale) for scale in (0, -1))
        except Exception:  # it takes its channels on another axis, or is no norm
            continue
        if not usual.any() or not torch.allclose(usual, wider, atol=0.05):
            return None
        kind = "LayerNorm" if torch.allclose(usual, shifted, atol=0.05) else "RmsNorm"
        return kind, bool(at_zero.any() and not at_minus_one.any())
    return None


def judge_module(module: nn.Module) -> tuple[str | None, bool]:
    """Returns the kind of a module with a `weight`, or None, and whether that is stored less 1."""
    for base, kind in BY_CLASS:
        if isinstance(module, base):
            return kind, False
    for base, kind in ((nn.PReLU, "PRelu"), (nn.GroupNorm, "GroupNorm")):
        if isinstance(module, base):
            return kind, False
    if type(module) in (nn.LayerNorm, nn.RMSNorm):
        return "LayerNorm" if type(module) is nn.LayerNorm else "RmsNorm", False
    if module.weight.ndim == 2 and re.search(
        r"linear\(.*self\.weight\b(?!\.[Tt]\b)", inspect.getsource(type(module))
    ):
        return "Linear", False  # as the routers of experts are
    return (module.weight.numel() < 1 << 17 and probe_norm(module)) or (None, False)


def describe_modules(module: nn.Module, path: str, tower: str) -> Iterator[dict[str, Any]]:
    """Yields each module whose weight is a vector or a matrix, with the model_type around it."""
    if isinstance(module, transformers.PreTrainedModel):
        tower = module.config.model_type or tower
    weight = getattr(module, "weight", None)
    has_statistics = hasattr(module, "running_mean")
    if isinstance(weight, torch.Tensor) and weight.ndim in (1, 2) and not has_statistics:
        kind, is_less_one = judge_module(module)
        yield {
            "path": path,
            "tower": tower,
            "class": type(module).__name__,
            "kind": kind,
            "less_one": is_less_one,
        }
    for name, child in module.named_children():
        yield from describe_modules(child, f"{path}.{name}" if path else name, tower)


def has_norm_less_one(class_name: str) -> bool:
    """Runs the norms that are defined beside a model which could not be built."""
    package = getattr(getattr(transformers, class_name, None), "__module__", "")
    for name, each in vars(sys.modules.get(package, sys)).items():
        if "Norm" in name and inspect.isclass(each):
            with suppress(Exception):  # it wants other arguments than a width
                if judge_module(each(8))[1]:
                    return True
    return False


def survey(model_type: str, class_names: list[str]) -> dict[str, Any]:
    try:
        model = build_model(model_type, class_names)
    except ValueError as error:
        return {"problem": str(error), "less_one": has_norm_less_one(class_names[0])}
    return {
        "transformers": transformers.__version__,
        "config": model.config.to_dict(),
        "tensors": {
            name: [str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]
            for name, tensor in model.state_dict().items()
            if isinstance(tensor, torch.Tensor)
        },
        "modules": list(describe_modules(model, "", model_type)),
    }


def has_conventions(found: dict[str, Any]) -> bool:
    names = {name.split(".")[-2] for name in found["tensors"] if "." in name}
    is_fused = any(FUSED_ATTENTION.fullmatch(each) or FUSED_GATE.fullmatch(each) for each in names)
    return is_fused or bool(re.search('["_](rope|rotary)', json.dumps(found["config"])))


class TooSlow(BaseException):
    """It is no `Exception`, since the probes pass over those."""


def give_up(*_: object) -> None:
    raise TooSlow


def run_small(model_type: str, class_names: list[str]) -> list[dict[str, str]]:
    signal.signal(signal.SIGPROF, give_up)
    best: list[dict[str, str]] = []
    for changes in ([drop_layers], [drop_layers, fill_gaps], [drop_layers, fit_sections], []):
        if any(each["convention"] == "rotary" for each in best):
            break
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            config = transformers.AutoConfig.for_model(model_type)
            for change in changes:
                change(config)
            found = list(probe_conventions(build_small(config, class_names[0])))
            best = max(best, found, key=len)
        except TooSlow:
            break
        except Exception:  # its sizes depend on each other in ways of its own
            continue
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return best


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_grad_enabled(False)
    folder.mkdir(exist_ok=True)
    for model_type, class_names in sorted(list_classes().items()):
        file = folder / f"{model_type}.json"
        if not file.exists():
            file.write_text(json.dumps(survey(model_type, class_names), default=str))
        found = json.loads(file.read_bytes())
        if not found.keys() & {"problem", "conventions"} and has_conventions(found):
            found["conventions"] = run_small(model_type, class_names)
            file.write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
