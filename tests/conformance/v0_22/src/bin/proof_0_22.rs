//! A BERT and a Llama of the sizes in a config.json, which use the check of the guide to porting.
//! This file is also their schema.
//!
//! `proof Reader CONFIG FAULT WEIGHTS` checks a BERT. FAULT is `epsilon.N`, `activation.N` or `none`.
//! `proof Talker CONFIG WEIGHTS` checks a Llama.
//! `proof train CONFIG WEIGHTS` takes a step of training, and saves trained.bpk and logits.bpk.

#[path = "../check.rs"]
mod check;
#[path = "../llama.rs"]
mod llama;

use burn::module::Module;
use burn::nn::*;
use burn::optim::{GradientsParams, SgdConfig};
use burn::store::{BurnpackStore, ModuleSnapshot};
use burn::tensor::activation::{gelu, gelu_approximate, log_softmax, softmax};
use burn::tensor::{Device, Int, Tensor};
use check::{finish, note, traced};
use llama::{Block, Mixer};
use serde_json::Value;

struct Settings(Value);

impl Settings {
    fn size(&self, key: &str) -> usize {
        self.0[key].as_u64().expect(key) as usize
    }

    fn table(&self, rows: &str, device: &Device) -> Embedding {
        let config = EmbeddingConfig::new(self.size(rows), self.size("hidden_size"));
        config.with_initializer(Initializer::Zeros).init(device)
    }
}

fn linear(from: usize, to: usize, bias: bool, device: &Device) -> Linear {
    LinearConfig::new(from, to).with_bias(bias).with_initializer(Initializer::Zeros).init(device)
}

#[derive(Module, Debug)]
struct Residual {
    dense: Linear,
    norm: LayerNorm,
}

impl Residual {
    fn forward(&self, path: &str, x: Tensor<3>, skipped: Tensor<3>) -> Tensor<3> {
        let x = note(&format!("{path}.dense"), self.dense.forward(x));
        note(&format!("{path}.LayerNorm"), self.norm.forward(x + skipped))
    }
}

#[derive(Module, Debug)]
struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    attention: Residual,
    intermediate: Linear,
    output: Residual,
    heads: usize,
    approximates: bool,
}

impl Layer {
    fn forward(&self, path: &str, x: Tensor<3>) -> Tensor<3> {
        let [batch, length, width] = x.dims();
        let size = width / self.heads;
        let [query, key, value] = [&self.query, &self.key, &self.value].map(|layer| {
            layer.forward(x.clone()).reshape([batch, length, self.heads, size]).swap_dims(1, 2)
        });
        let scores = query.matmul(key.transpose()) / (size as f32).sqrt();
        let context = softmax(scores, 3).matmul(value).swap_dims(1, 2).reshape(x.dims());
        let x = self.attention.forward(&format!("{path}.attention.output"), context, x);
        let wide = note(&format!("{path}.intermediate.dense"), self.intermediate.forward(x.clone()));
        let wide = if self.approximates { gelu_approximate(wide) } else { gelu(wide) };
        let wide = note(&format!("{path}.intermediate"), wide);
        self.output.forward(&format!("{path}.output"), wide, x)
    }
}

#[derive(Module, Debug)]
struct Reader {
    word_embeddings: Embedding,
    position_embeddings: Embedding,
    token_type_embeddings: Embedding,
    norm: LayerNorm,
    layer: Vec<Layer>,
}

impl Reader {
    fn new(settings: &Settings, fault: &str, device: &Device) -> Self {
        let (width, wide) = (settings.size("hidden_size"), settings.size("intermediate_size"));
        let norm = |epsilon| LayerNormConfig::new(width).with_epsilon(epsilon).init(device);
        let right = settings.0["layer_norm_eps"].as_f64().unwrap();
        let square = || linear(width, width, true, device);
        let layer = |n| Layer {
            query: square(),
            key: square(),
            value: square(),
            attention: Residual {
                dense: square(),
                norm: norm(if fault == format!("epsilon.{n}") { 1e-5 } else { right }),
            },
            intermediate: linear(width, wide, true, device),
            output: Residual { dense: linear(wide, width, true, device), norm: norm(right) },
            heads: settings.size("num_attention_heads"),
            approximates: fault == format!("activation.{n}"),
        };
        Self {
            word_embeddings: settings.table("vocab_size", device),
            position_embeddings: settings.table("max_position_embeddings", device),
            token_type_embeddings: settings.table("type_vocab_size", device),
            norm: norm(right),
            layer: (0..settings.size("num_hidden_layers")).map(layer).collect(),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let places = Tensor::<1, Int>::arange(0..tokens.dims()[1] as i64, &tokens.device());
        let x = self.token_type_embeddings.forward(tokens.zeros_like())
            + self.word_embeddings.forward(tokens)
            + self.position_embeddings.forward(places.unsqueeze());
        let x = note("embeddings", self.norm.forward(x));
        let layers = self.layer.iter().enumerate();
        layers.fold(x, |x, (n, layer)| layer.forward(&format!("encoder.layer.{n}"), x))
    }
}

#[derive(Module, Debug)]
struct Talker {
    tokens: Embedding,
    blocks: Vec<Block>,
    last_norm: RmsNorm,
    theta: f32,
}

impl Talker {
    fn new(settings: &Settings, device: &Device) -> Self {
        let (width, wide) = (settings.size("hidden_size"), settings.size("intermediate_size"));
        let head = width / settings.size("num_attention_heads");
        let shared = head * settings.size("num_key_value_heads");
        let epsilon = settings.0["rms_norm_eps"].as_f64().unwrap();
        let norm = || RmsNormConfig::new(width).with_epsilon(epsilon).init(device);
        let from_width = |to| linear(width, to, false, device);
        let block = |_| Block {
            mixer_norm: norm(),
            mixer: Mixer {
                query: from_width(width),
                key: from_width(shared),
                value: from_width(shared),
                out: from_width(width),
                head,
            },
            ffn_norm: norm(),
            glu: SwiGluConfig::new(width, wide).with_initializer(Initializer::Zeros).init(device),
            shrink: linear(wide, width, false, device),
        };
        let rotation = settings.0.get("rope_parameters").unwrap_or(&settings.0);
        Self {
            tokens: settings.table("vocab_size", device),
            blocks: (0..settings.size("num_hidden_layers")).map(block).collect(),
            last_norm: norm(),
            theta: rotation["rope_theta"].as_f64().unwrap() as f32,
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let rope = RotaryEncodingConfig::new(tokens.dims()[1], self.blocks[0].mixer.head);
        let rope = rope.with_theta(self.theta).init(&tokens.device());
        let mut x = self.tokens.forward(tokens);
        for (n, block) in self.blocks.iter().enumerate() {
            x = note(&format!("model.layers.{n}"), block.forward(x, &rope));
        }
        let x: Tensor<2> = self.last_norm.forward(x).squeeze_dim(0);
        x.matmul(self.tokens.weight.val().transpose()).unsqueeze()
    }
}

fn loaded<M: Module>(mut model: M, path: &str) -> M {
    model.load_from(&mut BurnpackStore::from_file(path)).unwrap();
    model
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let config = std::fs::read_to_string(&arguments[2]).unwrap();
    let settings = &Settings(serde_json::from_str(&config).unwrap());
    let (weights, device) = (arguments.last().unwrap(), &Device::default());
    let tokens = |device: &Device| Tensor::<2, Int>::from_data(traced("input"), device);
    match arguments[1].as_str() {
        "Reader" => {
            let model = loaded(Reader::new(settings, &arguments[3], device), weights);
            finish(model.forward(tokens(device)))
        }
        "Talker" => finish(loaded(Talker::new(settings, device), weights).forward(tokens(device))),
        _ => {
            let learning = &device.clone().autodiff();
            let model = loaded(Talker::new(settings, learning), weights);
            let loss = -log_softmax(model.forward(tokens(learning)), 2).narrow(2, 1, 1).mean();
            let gradients = GradientsParams::from_grads(loss.backward(), &model);
            let model = SgdConfig::new().init().step(1e-3, model, gradients);
            model.save_into(&mut BurnpackStore::from_file("trained.bpk")).unwrap();
            let logits = model.forward(tokens(learning)).into_data();
            let logits = burn::store::bridge::from_data(logits, "output".into(), None);
            burn::store::burn_pack::Writer::new(vec![logits]).write_to_file("logits.bpk").unwrap();
        }
    }
}
