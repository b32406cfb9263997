"""`schema --rust` takes from config.json what shapes do not show."""

from pytorch.ports import lay_out, layer
from support import run_cli


def printed(folder, shapes, config, *options):
    lay_out(folder, shapes, "", config)
    done = run_cli("schema", folder / "hf", "--rust", "--from-pytorch", *options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_tower_has_its_own_epsilon_and_heads(tmp_path):
    shapes = layer("vision_tower.layernorm", 6) | layer("language_model.norm", 8, bias=False)
    shapes |= layer("audio_tower.layernorm", 4)
    config = {
        "model_type": "llava",
        "layer_norm_eps": 0.5,
        "vision_config": {"model_type": "siglip_vision_model", "layer_norm_eps": 1e-6},
        "audio_config": {"model_type": "whisper"},
        "text_config": {
            "model_type": "llama",
            "rms_norm_eps": 1e-7,
            "num_attention_heads": 2,
            "hidden_act": "silu",
            "rope_parameters": {"rope_theta": 10000},
        },
    }
    rust = printed(tmp_path, shapes, config)
    assert "LayerNormConfig::new(6).with_epsilon(1e-06)" in rust
    assert "RmsNormConfig::new(8).with_epsilon(1e-07)" in rust
    assert "LayerNormConfig::new(4).init" in rust and rust.count("TODO: epsilon") == 1
    assert "TEXT_NUM_ATTENTION_HEADS: usize = 2;" in rust and "ROPE_THETA: f32 = 10000.0;" in rust
    assert 'TEXT_HIDDEN_ACT: &str = "silu";' in rust


def test_a_transformer_gets_what_its_release_can_take(tmp_path):
    inner = layer("self_attn.out_proj", 8, 8) | layer("linear1", 12, 8) | layer("linear2", 8, 12)
    inner |= {"self_attn.in_proj_weight": (24, 8), "self_attn.in_proj_bias": (24,)}
    inner |= layer("norm1", 8) | layer("norm2", 8)
    shapes = {f"encoder.layers.0.{name}": shape for name, shape in inner.items()}
    config = {"nhead": 4, "layer_norm_eps": 1e-12, "activation": "relu", "dropout": 0}
    rust = printed(tmp_path, shapes, config, "--no-norm-first")
    assert "Config::new(8, 12, 4, 1).with_layer_norm_eps(1e-12).with_dropout(0.0)" in rust
    assert "ActivationConfig::Relu" in rust and "n_heads" not in rust
    old = printed(tmp_path, shapes, config, "--no-norm-first", "--burn", "0.20")
    assert "Config::new(8, 12, 4, 1).with_dropout(0.0).init" in old
    assert "activation, epsilon\n" in old
