"""PEFT's LoRA adapters: what adapter_config.json says, and merging one into its base model."""

import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

from ..checkpoint import Checkpoint
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import FLOATS, DType
from ..core.errors import ConversionError, FormatError, listing
from ..core.folding import fold_layers
from ..core.limits import Limits
from ..core.names import parent_of
from ..modules.kinds import CONV1D
from ..modules.vocabulary import hints_at_table
from ..transforms.casts import Caster
from ..transforms.merge import merged_tensor
from .conventions import is_tied
from .evidence import Evidence, ModelView

_WRAPPER = "base_model.model."
_HEAD = "lm_head.weight"
"""PEFT saves it if it was tuned, although the file of a model that ties it has none."""
_FACTOR = re.compile(r"(.+)\.lora_(?:([AB])\.weight|embedding_([AB]))")
_MERGE_ELSEWHERE = "Merge it with PEFT's merge_and_unload(), and convert the result"
_SAME_MODEL = "Check that the adapter was trained for this model"
# Any other setting that is switched on makes another kind of adapter, as `use_dora` does.
_PLAIN_SETTINGS = frozenset(
    """
    peft_type peft_version task_type auto_mapping base_model_name_or_path revision inference_mode
    r lora_alpha use_rslora rank_pattern alpha_pattern fan_in_fan_out modules_to_save bias
    target_modules exclude_modules layers_to_transform layers_pattern lora_dropout runtime_config
    init_lora_weights eva_config loftq_config corda_config astra_config lora_ga_config
    megatron_core qalora_group_size ensure_weight_tying merge_weights
    """.split()  # noqa: SIM905
)
# The others, such as PiSSA, change the base model as they start.
_PLAIN_STARTS = (None, True, False, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True)
class LoraSettings:
    """What an adapter_config.json says about merging. A pattern is a regex for a module's path."""

    rank: float
    alpha: float
    ranks: Mapping[str, float]
    alphas: Mapping[str, float]
    is_rank_stabilised: bool
    is_transposed: bool
    saved_modules: tuple[str, ...]
    keeps_tie: bool

    def rank_of(self, module: str) -> float:
        return _look_up(self.ranks, module, self.rank)

    def scale_of(self, module: str) -> float:
        alpha, rank = _look_up(self.alphas, module, self.alpha), self.rank_of(module)
        return alpha / (math.sqrt(rank) if self.is_rank_stabilised else rank)

    def saves(self, name: str) -> bool:
        return any(f"{module}." in name for module in self.saved_modules)


def _for_whole_path(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(.*\.)?({pattern})$")


def _look_up(patterns: Mapping[str, float], module: str, default: float) -> float:
    found = (value for key, value in patterns.items() if _for_whole_path(key).match(module))
    return next(found, default)


def _is_number(value: object) -> TypeGuard[float]:
    return (type(value) is int or type(value) is float) and abs(value) <= sys.float_info.max


def _malformed(key: str, wanted: str) -> FormatError:
    return FormatError(f"`{key}` is not {wanted}", hint="Save the adapter again with PEFT")


def _number(config: Mapping[str, Any], key: str) -> float:
    if not _is_number(value := config.get(key, 8)):  # which is PEFT's default for both
        raise _malformed(key, "a number")
    return value


def _patterns(config: Mapping[str, Any], key: str) -> dict[str, float]:
    patterns = config.get(key) or {}
    if not isinstance(patterns, dict) or not all(map(_is_number, patterns.values())):
        raise _malformed(key, "a table of numbers")
    try:
        for pattern in patterns:
            _for_whole_path(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise _malformed(key, f"keyed by regular expressions ({error})") from None
    return patterns


def lora_settings(config: Mapping[str, Any]) -> LoraSettings:
    """Reads an adapter_config.json, and refuses by name any adapter but a plain LoRA."""
    if (kind := config.get("peft_type")) != "LORA":
        cause = f"this adapter's `peft_type` is {kind}, and burnstore merges only LORA"
        raise ConversionError(cause, hint=_MERGE_ELSEWHERE)
    others = [key for key, value in config.items() if value and key not in _PLAIN_SETTINGS]
    if (start := config.get("init_lora_weights")) not in _PLAIN_STARTS:
        others.append(f"init_lora_weights={start}")
    if others:
        cause = f"burnstore merges only plain LoRA, and this adapter has {listing(others)}"
        raise ConversionError(cause, hint=_MERGE_ELSEWHERE)
    saved = config.get("modules_to_save") or []
    if not isinstance(saved, list):
        raise _malformed("modules_to_save", "a list")
    return LoraSettings(
        _number(config, "r"),
        _number(config, "lora_alpha"),
        _patterns(config, "rank_pattern"),
        _patterns(config, "alpha_pattern"),
        bool(config.get("use_rslora")),
        bool(config.get("fan_in_fan_out")),
        tuple(map(str, saved)),
        bool(config.get("ensure_weight_tying")),
    )


@dataclass(frozen=True)
class _Factors:
    """One module's update, which is `b @ a`."""

    module: str
    a: TensorSnapshot
    b: TensorSnapshot
    is_table: bool


def _take_apart(adapter: Checkpoint) -> tuple[list[_Factors], dict[str, TensorSnapshot]]:
    """Returns the factors, and the tensors that were saved whole, by the tuned model's paths."""
    halves: dict[tuple[str, bool], dict[str, TensorSnapshot]] = {}
    saved = {}
    for name, tensor in adapter.items():
        path = name.removeprefix(_WRAPPER).replace(".base_layer.", ".")
        if found := _FACTOR.fullmatch(path):
            halves.setdefault((found[1], bool(found[3])), {})[found[2] or found[3]] = tensor
        elif ".original_module." in path or ".modules_to_save." in path:
            continue  # PEFT saves such a bias a second time, under its module's own name
        elif ".lora_" in path:
            cause = "this is not part of a plain LoRA adapter"
            raise ConversionError(cause, tensor=name, hint=_MERGE_ELSEWHERE)
        else:
            saved[path] = tensor
    if lone := [module for (module, _), pair in halves.items() if len(pair) < 2]:
        raise FormatError(f"{lone[0]} has only one of its two factors", hint="Save it again")
    if not halves:
        raise FormatError("this holds no LoRA factors", hint="Name the folder that PEFT saved")
    return [_Factors(key[0], pair["A"], pair["B"], key[1]) for key, pair in halves.items()], saved


def _prefixes(base: Checkpoint, modules: list[str]) -> tuple[str, str]:
    """Returns the prefix to take from the adapter's names, and the one to give them.

    transformers loads a bare model's file into a model with a head, and the other way round.
    """
    known = set(map(parent_of, base))

    def count_found(change: tuple[str, str]) -> int:
        return sum(change[1] + module.removeprefix(change[0]) in known for module in modules)

    if count_found(("", "")):
        return "", ""
    changes = {(module.partition(".")[0] + ".", "") for module in modules}
    changes |= {("", name.partition(".")[0] + ".") for name in base}
    fitting = list(filter(count_found, changes))
    return fitting[0] if len(fitting) == 1 else ("", "")


def _as_matrix(tensor: TensorSnapshot) -> TensorSnapshot:
    return tensor.replace(shape=(tensor.shape[0], math.prod(tensor.shape[1:])))


def _orientations(weight: TensorSnapshot, factors: _Factors, rank: float) -> list[bool]:
    """Returns each way round in which the update fits the weight. True is transposed."""
    a, b, ways = factors.a, factors.b, []
    if all(each.ndim >= 2 and each.dtype in FLOATS for each in (weight, a, b)):
        update = (b.shape[0], *a.shape[1:])
        if a.shape[0] == math.prod(b.shape[1:]) == rank > 0:
            ways += [False] * (update == weight.shape and not factors.is_table)
            ways += [True] * (update[::-1] == weight.shape and weight.ndim == 2)
    if not ways:
        raise ConversionError(
            f"the adapter's factors, which should have rank {rank}, do not fit this weight",
            tensor=weight.name,
            details=(f"{each.name}  {each.dtype}  {list(each.shape)}" for each in (weight, a, b)),
            hint=_SAME_MODEL,
        )
    return ways


def _untie(base: Checkpoint, tuned: Checkpoint) -> Checkpoint:
    """Gives a tied head a tensor of its own, if the adapter has tuned it apart from its table."""
    config = base.origin.config
    rows = config.get("vocab_size")
    tables = [each for each in base.values() if each.ndim == 2 and each.shape[0] == rows]
    may_be_tied = is_tied(config) is not False
    if not (may_be_tied and len(tables) == 1 and hints_at_table(parent_of(tables[0].name))):
        return tuned
    table, tensors = tables[0], tuned.tensors
    if _HEAD not in tuned:
        if tuned[table.name] is table:
            return tuned
        has_usual_head = re.search("CausalLM|LMHead", str(config.get("architectures")))
        if not has_usual_head or tuned[table.name].shape != table.shape:
            cause = "the adapter tunes this table apart from the head that is tied to it"
            raise ConversionError(cause, tensor=table.name, hint=_MERGE_ELSEWHERE)
        tensors = tensors | {_HEAD: table.replace(name=_HEAD)}
    base.notices.add(f"the adapter has {_HEAD} apart from {table.name}, so do not tie the two")
    origin = replace(tuned.origin, config={**config, "tie_word_embeddings": False})
    return replace(tuned, tensors=tensors, origin=origin)


def merge_adapter(
    base: Checkpoint,
    adapter: Checkpoint,
    settings: LoraSettings,
    caster: Caster,
    written_type: DType | None,
    limits: Limits,
) -> Checkpoint:
    """Puts in the modules that the adapter saved whole, and adds each update to its weight."""
    updates, saved = _take_apart(adapter)
    old, new = _prefixes(base, [each.module for each in updates])
    tensors, lacking = dict(base.items()), []
    for path, tensor in saved.items():
        name = new + path.removeprefix(old)
        if name in base and {base[name].dtype, tensor.dtype} <= set(FLOATS):
            tensors[name] = caster.round_computed(tensor.replace(name=name), base[name].dtype)
        elif name in base or settings.saves(path) or path == _HEAD:
            tensors[name] = tensor.replace(name=name)
        else:
            lacking.append(name)
    names = [f"{new}{each.module.removeprefix(old)}.weight" for each in updates]
    if lacking := lacking + [name for name in names if name not in tensors]:
        cause = f"the adapter tunes tensors that this model lacks: {listing(fold_layers(lacking))}"
        raise ConversionError(cause, hint=_SAME_MODEL)

    view = ModelView(replace(base, tensors=dict(tensors)), Evidence(limits=limits), from_torch=True)
    for name, each in zip(names, updates, strict=True):
        weight = tensors[name].dequantize()
        transposed, *other_way = _orientations(weight, each, settings.rank_of(each.module))
        if other_way:  # PEFT goes by the module's class, whatever the settings say
            kind = view.clues.of(view.module_holding(name)).kind
            transposed = settings.is_transposed or kind == CONV1D
        parts = weight, _as_matrix(each.b), _as_matrix(each.a)
        scale = settings.scale_of(each.module)
        tensors[name] = merged_tensor(parts, scale, transposed, caster, weight.dtype, written_type)
    origin = replace(base.origin, sources=(*base.origin.sources, *adapter.origin.sources))
    base.notices.reasons.append(f"merged the adapter into {listing(fold_layers(names))}")
    tuned = replace(base, tensors=tensors, origin=origin)
    return tuned if settings.keeps_tie else _untie(base, tuned)
