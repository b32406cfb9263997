"""Runs a small random model, and finds what the rows of its matrices mean.

`survey_transformers.py` calls this. Names only choose which layers to try. Each answer comes from
changing a layer's output and watching the module around it:

- A query is the only one of q, k and v that does not reach other tokens, and a key does nothing
  once the queries are zero.
- Negating the same rows of q and k changes nothing, unless that parts a rotary pair.
- A feed-forward is linear in `up`, and not in its gate.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

import torch
import transformers
from torch import nn
from transformers.initialization import no_init_weights

TOKENS, HEADS, MOST_PARAMETERS = 7, 8, 150_000_000
FUSED_ATTENTION = re.compile(r"(?i).*(qkv|query_key_value|c_attn).*|in_proj|w_pack")
FUSED_GATE = re.compile(r".*(gate_up|up_gate).*")
QUERY = re.compile(r"(w|to_|linear_)?(q|query)(_proj|_lin)?")
KEY = re.compile(r"(w|to_|linear_)?(k|key)(_proj|_lin)?")
HEAD_NORM = re.compile(r"(q|k|query|key)_(ln|layer_?norm|norm)")
HEAD_COUNT = re.compile(r"(num_|n_|(en|de)coder_(num_)?)(attention_)?heads?")
WIDTH = re.compile(r"hidden_size|d_model|n_embd|embed_dim")
SMALL = re.compile(r".*(intermediate_size|ffn_dim|ffn_hidden_size|d_ff|n_inner|mlp_dim)(_mlp)?")
Change = Callable[[torch.Tensor], torch.Tensor]
Call = tuple[tuple[Any, ...], dict[str, Any]]


def shrink(config: Any) -> None:
    """Leaves a few heads of their usual size, which rotary settings may depend on."""
    values = {key: value for key, value in vars(config).items() if type(value) is int and value}
    heads = next((value for key, value in values.items() if HEAD_COUNT.fullmatch(key)), None)
    for key, value in values.items():
        if HEAD_COUNT.fullmatch(key):
            setattr(config, key, HEADS)
        elif heads and WIDTH.fullmatch(key):
            setattr(config, key, value // heads * HEADS)
        elif heads and re.search("(key_value|kv)_heads$", key):
            setattr(config, key, HEADS if value == heads else 2)
        elif SMALL.fullmatch(key) or key.startswith("vocab_size"):
            setattr(config, key, 32)
        elif key == "pad_token_id":
            config.pad_token_id = 0
    for key, value in vars(config).items():
        if SMALL.fullmatch(key) and isinstance(value, list):
            setattr(config, key, [32] * len(value))
    if hasattr(config, "n_inner"):
        config.n_inner = 32
    if getattr(config, "multi_query", False):  # with one key, every layout looks the same
        config.multi_query = False
        config.num_key_value_heads = HEADS
    for value in vars(config).values():
        if isinstance(value, transformers.PreTrainedConfig):
            shrink(value)


def build_small(config: Any, class_name: str) -> Any:
    shrink(config)
    config._attn_implementation = "eager"
    with no_init_weights():
        model = getattr(transformers, class_name)(config).eval()
    if sum(each.numel() for each in model.parameters()) > MOST_PARAMETERS * 8:
        raise ValueError("it does not shrink")
    return model


def randomize(module: nn.Module) -> None:
    for name, parameter in module.named_parameters():
        if parameter.ndim > 1:
            parameter.uniform_(-1, 1).mul_(parameter.shape[-1] ** -0.5)
        else:
            parameter.fill_(0 if "bias" in name else 1)


def record_calls(model: Any, holders: list[nn.Module]) -> dict[nn.Module, Call]:
    """Runs the model on some tokens, and returns the arguments that these modules got."""
    calls: dict[nn.Module, Call] = {}

    def record(module: nn.Module, args: Any, kwargs: Any) -> None:
        calls.setdefault(module, (args, kwargs))

    hooks = [each.register_forward_pre_hook(record, with_kwargs=True) for each in holders]
    tokens = torch.arange(3, 3 + TOKENS)[None]
    more = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    with suppress(Exception):  # it wants images or sound, or fails after its first attention
        if sum(each.numel() for each in model.parameters()) < MOST_PARAMETERS:
            randomize(model)
            model(input_ids=tokens, use_cache=False, **more)
    for hook in hooks:
        hook.remove()
    return calls


def invent_calls(holder: nn.Module, layer: Any) -> Iterator[Call]:
    """Yields arguments that may suit a module which no token reaches, as in a vision tower."""
    randomize(holder)
    width = getattr(layer, "in_features", None) or layer.weight.shape[0]
    still = (torch.ones(TOKENS, 1), torch.zeros(TOKENS, 1))
    known = {
        "attention_mask": None,
        "cu_seqlens": torch.tensor([0, TOKENS]),
        "position_embeddings": still,
    }
    wanted = inspect.signature(holder.forward).parameters
    kwargs = {name: value for name, value in known.items() if name in wanted}
    for shape in ((1, TOKENS), (TOKENS,), (1, TOKENS, TOKENS)):
        yield (torch.randn(*shape, width),), kwargs


def run(holder: nn.Module, call: Call, changes: dict[nn.Module, Change]) -> torch.Tensor:
    hooks = [
        layer.register_forward_hook(lambda layer, _, output: changes[layer](output))
        for layer in changes
    ]
    try:
        output = holder(*call[0], **call[1])
    finally:
        for hook in hooks:
            hook.remove()
    return output[0] if isinstance(output, tuple) else output


def count_rows(layer: Any) -> int:
    return int(getattr(layer, "nf", None) or layer.weight.shape[0])


def label_rows(holder: nn.Module, call: Call, layer: nn.Module) -> str:
    """Returns "q", "k" or "v" for each row of a fused layer."""
    rows = count_rows(layer)

    def reach_others(scale: torch.Tensor) -> torch.Tensor:
        shift = torch.zeros(rows, requires_grad=True)

        def change(output: torch.Tensor) -> torch.Tensor:
            flat = torch.randn(output.shape).reshape(-1, rows) * scale
            return torch.cat([flat[:1] + shift, flat[1:]]).reshape(output.shape)

        with torch.enable_grad():
            output = run(holder, call, {layer: change})
            last = output.reshape(-1, output.shape[-1])[-1]
            return torch.autograd.grad(last @ torch.randn_like(last), shift)[0] != 0

    is_shared = reach_others(torch.ones(rows))
    is_value = reach_others(is_shared.float())
    return "".join("qkv"[each] for each in (is_shared.int() + is_value.int()).tolist())


def name_layout(labels: str, heads: int) -> str | None:
    """Spells a layout as its parts in order, and the number of groups that repeat them."""
    runs = [(label, len(list(run))) for label, run in groupby(labels)]
    groups, order = len(runs) // 3, [label for label, _ in runs[:3]]
    if set(order) != set("qkv") or runs != runs[:3] * groups:
        return None
    shared = heads * labels.count("k") // labels.count("q")
    return ",".join(order) + ("" if groups == 1 else "/heads" if groups == shared else f"/{groups}")


def find_rotary(holder: nn.Module, call: Call, rows: dict[nn.Module, str], heads: int) -> str:
    """Returns "none", or the order of pairs with the rotated share of a head, as "halves:0.5"."""
    for name, _ in list(holder.named_children()):
        if HEAD_NORM.fullmatch(name):  # a LayerNorm would notice every sign
            setattr(holder, name, nn.Identity())
    size = "".join(rows.values()).count("q") // heads
    usual = run(holder, call, {})
    if not usual.any() or not usual.isfinite().all():
        raise ValueError("it computes nothing")

    def is_harmless(*places: int) -> bool:
        changes: dict[nn.Module, Change] = {}
        for layer, labels in rows.items():
            signs = torch.ones(len(labels))
            turned = torch.tensor([at for at, label in enumerate(labels) if label != "v"])
            signs[turned.reshape(-1, size)[:, list(places)]] = -1
            changes[layer] = signs.mul
        return torch.equal(usual, run(holder, call, changes))

    if is_harmless(0):
        return "none" if is_harmless(size - 1) else "?"
    if is_harmless(0, 1) and is_harmless(2, 3):
        rotated = next((at for at in range(size, 0, -2) if not is_harmless(at - 1)), size)
        # The slowest pairs may turn too little to show, so only a round share is believed.
        return f"neighbours:{rotated / size:g}" if size % rotated == 0 else "neighbours:?"
    for half in range(size // 2, 1, -1):
        if is_harmless(0, half) and is_harmless(1, half + 1):
            return f"halves:{2 * half / size:g}"
    return "?"


def find_gate(holder: nn.Module, call: Call, layer: nn.Module) -> str | None:
    at = torch.arange(count_rows(layer))
    ups = {"gate,up": at >= len(at) // 2, "up,gate": at < len(at) // 2}
    for layout, is_up in ups.items():
        outputs = [run(holder, call, {layer: torch.where(is_up, by, 1).mul}) for by in (-1, 0, 1)]
        bend, slope = outputs[0] + outputs[2] - 2 * outputs[1], outputs[2] - outputs[0]
        if bend.norm() < slope.norm() / 1000:
            return layout
    return None


def probe_holder(holder: Any, call: Call, is_real: bool) -> Iterator[tuple[str, str, str | None]]:
    """Yields a child's name, a convention and its answer."""
    layers = pick_layers(holder)
    heads = next((n for key, n in vars(holder).items() if HEAD_COUNT.fullmatch(key)), HEADS)
    rows: dict[nn.Module, str] = {}
    for name, layer in layers.items():
        if FUSED_GATE.fullmatch(name):
            yield name, "fused", find_gate(holder, call, layer)
        elif FUSED_ATTENTION.fullmatch(name):
            labels = label_rows(holder, call, layer)
            if layout := name_layout(labels, heads):
                rows[layer] = labels
                yield name, "fused", layout
        else:
            rows[layer] = ("q" if QUERY.fullmatch(name) else "k") * count_rows(layer)
    if is_real and {"q", "k"} <= set("".join(rows.values())):
        answer = find_rotary(holder, call, rows, heads)
        yield from ((name, "rotary", answer) for name, layer in layers.items() if layer in rows)


def pick_layers(holder: nn.Module) -> dict[str, nn.Module]:
    patterns = (FUSED_ATTENTION, FUSED_GATE, QUERY, KEY)
    return {
        name: child
        for name, child in holder.named_children()
        if any(each.fullmatch(name) for each in patterns)
        and getattr(getattr(child, "weight", None), "ndim", 0) == 2
    }


def probe_conventions(model: Any) -> Iterator[dict[str, str]]:
    """Yields the path of a layer, a convention and its answer. What fails to run yields nothing."""
    torch.manual_seed(0)
    holders = {path: each for path, each in model.named_modules() if pick_layers(each)}
    calls = record_calls(model, list(holders.values()))
    invented = set()
    for path, holder in holders.items():
        layers, outline = pick_layers(holder), re.sub("[0-9]+", "#", path)
        if holder in calls:
            tries = iter([calls[holder]])
        elif outline in invented or any(map(QUERY.fullmatch, layers)):
            continue
        else:
            invented.add(outline)
            tries = invent_calls(holder, next(iter(layers.values())))
        for call in tries:
            with suppress(Exception):
                for name, convention, answer in probe_holder(holder, call, holder in calls):
                    if answer:
                        yield {"path": f"{path}.{name}", "convention": convention, "answer": answer}
                break
