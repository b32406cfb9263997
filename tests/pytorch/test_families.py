"""Kinds and conventions by config.json's model_type. The facts are transformers'."""

import numpy as np
import pytest
from pytorch.ports import lay_out, layer
from support import asks

import burnstore


def imported(folder, shapes, config, rust="", **options):
    state = lay_out(folder, shapes, rust, config)
    schema = folder / "net.rs" if rust else None
    return state, burnstore.load(folder / "hf", from_pytorch=True, schema=schema, **options)


@pytest.mark.parametrize(
    ("family", "path", "is_linear"),
    [
        ("qwen3_vl", "model.visual.pos_embed", False),
        ("qwen3_next", "model.layers.11.linear_attn.in_proj_ba", True),
        ("whisper", "proj_out", True),
        ("mamba", "backbone.embeddings", False),
    ],
)
def test_a_family_tells_what_a_name_does_not(tmp_path, family, path, is_linear):
    shapes, name = layer(path, 4, 4, bias=False), f"{path}.weight"
    for config in ({"model_type": family}, {"model_type": "new", "tower": {"model_type": family}}):
        state, result = imported(tmp_path, shapes, config, strict=True)
        assert np.array_equal(result[name], state[name].T if is_linear else state[name])
    for config in ({"model_type": "new"}, {"model_type": [family]}):
        with asks(f"--kind {path} Linear", f"--kind {path} Embedding"):
            imported(tmp_path, shapes, config)


@pytest.mark.parametrize(
    ("family", "kind", "offset"),
    [
        ("gemma2", "RmsNorm", 1),
        ("step3p5", "RmsNorm", 1),
        ("nemotron", "LayerNorm", 1),
        ("videoprism", "LayerNorm", 1),
        ("gemma3", "LayerNorm", 0),
        ("gemma3n_text", "RmsNorm", 0),
        ("llama", "RmsNorm", 0),
    ],
)
def test_a_scale_that_is_stored_less_one(tmp_path, family, kind, offset):
    shapes, config = layer("norm", 4, bias=kind == "LayerNorm"), {"model_type": family}
    state, result = imported(tmp_path, shapes, config, f"struct Net {{ norm: {kind} }}")
    assert np.array_equal(result["norm.gamma"], state["norm.weight"] + offset)
    assert np.array_equal(result.get("norm.beta"), state.get("norm.bias"))
    if offset:
        with asks(f"--kind norm {kind}", "--kind norm Param"):
            imported(tmp_path, shapes, config)
        _, answered = imported(tmp_path, shapes, config, kind={"norm": kind})
        assert np.array_equal(answered["norm.gamma"], result["norm.gamma"])


def test_a_family_with_both_sorts_of_norm(tmp_path):
    shapes = {"input_layernorm.weight": (4,), "linear_attn.norm.weight": (4,)}
    rust = "struct A { norm: RmsNorm } struct Net { input_layernorm: RmsNorm, linear_attn: A }"
    state, result = imported(tmp_path, shapes, {"model_type": "qwen3_next"}, rust)
    assert np.array_equal(result["input_layernorm.gamma"], state["input_layernorm.weight"] + 1)
    assert np.array_equal(result["linear_attn.norm.gamma"], state["linear_attn.norm.weight"])


def test_a_norm_that_such_a_family_is_not_known_to_have_is_asked_about(tmp_path):
    with asks() as caught:
        imported(
            tmp_path,
            {"norm.weight": (4,)},
            {"model_type": "qwen4_text"},
            "struct Net { norm: RmsNorm }",
        )
    assert [each.name for each in caught.value.questions] == ["norm-offset"]


def test_a_text_tower_does_not_speak_for_a_vision_tower(tmp_path):
    config = {"model_type": "llava", "text_config": {"model_type": "gemma"}}
    with asks() as caught:
        imported(
            tmp_path, {"vision_norm.weight": (4,)}, config, "struct Net { vision_norm: RmsNorm }"
        )
    assert [each.name for each in caught.value.questions] == ["norm-offset"]


@pytest.mark.parametrize(
    ("config", "kind", "offset"),
    [
        ({"model_type": "Gemma"}, "RmsNorm", 1),
        ({"model_type": "GEMMA-2"}, "RmsNorm", 1),
        ({"model_type": "RecurrentGemma"}, "RmsNorm", 1),
        ({"model_type": "llava", "text_config": {"model_type": "Gemma"}}, "RmsNorm", 1),
        ({"architectures": ["GemmaForCausalLM"]}, "RmsNorm", 1),
        ({"architectures": ["Gemma2Model"], "model_type": None}, "RmsNorm", 1),
        ({"architectures": ["NemotronForCausalLM"], "model_type": ""}, "LayerNorm", 1),
        ({"architectures": ["NemotronHForCausalLM"]}, "RmsNorm", 0),
        ({"architectures": ["Gemma4ForCausalLM"]}, "RmsNorm", 0),
        ({"architectures": ["GPT2LMHeadModel"]}, "LayerNorm", 0),
        ({"model_type": "Llama", "_name_or_path": "distilled-from-gemma"}, "RmsNorm", 0),
        ({"hidden_size": 4, "add_unit_offset": False}, "RmsNorm", 0),
    ],
)
def test_a_family_is_known_however_its_config_names_it(tmp_path, config, kind, offset):
    shapes = layer("norm", 4, bias=kind == "LayerNorm")
    state, result = imported(tmp_path, shapes, config, f"struct Net {{ norm: {kind} }}")
    assert np.array_equal(result["norm.gamma"], state["norm.weight"] + offset)


@pytest.mark.parametrize("rust", ["", "struct Net { norm: RmsNorm }"])
@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "my_gemma"},
        {"model_type": "mine", "architectures": ["GemmaForCausalLM"]},
        {"architectures": ["CodeGemmaForCausalLM"]},
        {"_name_or_path": "google/gemma-2b"},
        {"_name_or_path": "gemma-vl", "vision_config": {"model_type": "siglip_vision_model"}},
        {"query_pre_attn_scalar": 256},
        {"model_type": "llama", "norm_add_unit_offset": True},
        {"text_config": {"layernorm_zero_centered_gamma": True}},
    ],
    ids=str,
)
def test_a_sign_of_scales_stored_less_one_is_asked_about(tmp_path, config, rust):
    shapes = {"norm.weight": (4,)}
    with asks("--accept norm-offset") as caught:
        imported(tmp_path, shapes, config, rust)
    state, plain = imported(tmp_path, shapes, config, rust, accept="norm-offset")
    assert np.array_equal(plain["norm.gamma"], state["norm.weight"])
    [question] = caught.value.questions
    [lines] = [each for each in question.answers if "add 1" in each]
    (plan := tmp_path / "port.plan").write_text(f"version = 1\n[tensors]\n{lines}")
    _, added = imported(tmp_path, shapes, config, rust, plan=plan)
    assert np.array_equal(added["norm.gamma"], state["norm.weight"] + 1)


@pytest.mark.parametrize(
    ("config", "root"), [({"architectures": ["NewForCausalLM"]}, "Net"), ({}, "GemmaModel")]
)
def test_burns_norms_are_not_filled_from_an_unknown_family(tmp_path, config, root):
    with asks("--accept norm-offset"):
        imported(tmp_path, {"norm.weight": (4,)}, config, f"struct {root} {{ norm: RmsNorm }}")
