"""A merged adapter has the weights that PEFT's own merge gives."""

import numpy as np
import pytest

import burnstore

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

SIZES = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}


def llama(tied=False):
    config = transformers.LlamaConfig(**SIZES, intermediate_size=12, tie_word_embeddings=tied)
    return transformers.LlamaForCausalLM(config)


def gpt2():
    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, n_positions=4)
    return transformers.GPT2LMHeadModel(config)


def bert():
    config = transformers.BertConfig(**SIZES, intermediate_size=12)
    return transformers.BertForSequenceClassification(config)


def resnet():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    return transformers.ResNetModel(config)


def tune(model, folder, **settings):
    """Saves an adapter whose every trainable tensor has moved, and returns PEFT's merged state."""
    tuned = peft.get_peft_model(model, peft.LoraConfig(**{"r": 2, "lora_alpha": 5} | settings))
    with torch.no_grad():
        for parameter in tuned.parameters():
            if parameter.requires_grad:
                parameter.normal_()
    tuned.save_pretrained(folder)
    return tuned.merge_and_unload().state_dict()


def assert_close(merged, expected):
    for name, array in merged.items():
        np.testing.assert_allclose(array, expected[name].numpy(), atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (llama, {"target_modules": "all-linear", "use_rslora": True}),
        (
            llama,
            {
                "target_modules": ["q_proj", "v_proj", "up_proj"],
                "rank_pattern": {"up_proj": 3, "layers.1.self_attn.q_proj": 4},
                "alpha_pattern": {r"^model\.layers\.0.*v_proj": 11},
            },
        ),
        (llama, {"target_modules": ["embed_tokens", "lm_head"]}),
        (llama, {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "norm"]}),
        (gpt2, {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
        (gpt2, {"target_modules": ["c_proj"]}),
        (bert, {"target_modules": ["query"], "task_type": "SEQ_CLS", "bias": "all"}),
        (bert, {"target_modules": ["value"], "bias": "lora_only"}),
        (resnet, {"target_modules": ["convolution"]}),
    ],
)
def test_the_weights_are_those_of_peft(make, settings, tmp_path):
    (model := make()).save_pretrained(tmp_path / "base")
    expected = tune(model, tmp_path / "lora", **settings)
    merged = burnstore.load(tmp_path / "base", adapter=tmp_path / "lora")
    assert merged.keys() == burnstore.load(tmp_path / "base").keys()
    assert_close(merged, expected)


def test_a_bare_base_model_gains_the_head_that_was_saved(tmp_path):
    (model := bert()).bert.save_pretrained(tmp_path / "base")
    expected = tune(model, tmp_path / "lora", target_modules=["query"], task_type="SEQ_CLS")
    expected = {name.removeprefix("bert."): tensor for name, tensor in expected.items()}
    merged = burnstore.load(tmp_path / "base", adapter=tmp_path / "lora")
    assert merged.keys() == expected.keys()
    assert_close(merged, expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]},
    ],
)
def test_a_tied_table_and_its_head_compute_as_they_were_tuned(settings, tmp_path):
    llama(tied=True).save_pretrained(tmp_path / "base")
    load_base = transformers.LlamaForCausalLM.from_pretrained
    tune(load_base(tmp_path / "base"), tmp_path / "lora", **settings)
    tuned = peft.PeftModel.from_pretrained(load_base(tmp_path / "base"), tmp_path / "lora")
    with pytest.warns(burnstore.BurnstoreWarning, match="do not tie"):
        merged = burnstore.load(tmp_path / "base", adapter=tmp_path / "lora", framework="torch")
    (ours := llama()).load_state_dict(merged)
    tokens = torch.tensor([[1, 5, 7]])
    torch.testing.assert_close(ours(tokens).logits, tuned(tokens).logits, atol=1e-4, rtol=1e-4)


def test_dora_is_refused(tmp_path):
    (model := llama()).save_pretrained(tmp_path / "base")
    tune(model, tmp_path / "lora", target_modules=["q_proj"], use_dora=True)
    with pytest.raises(burnstore.ConversionError, match="use_dora"):
        burnstore.load(tmp_path / "base", adapter=tmp_path / "lora")
