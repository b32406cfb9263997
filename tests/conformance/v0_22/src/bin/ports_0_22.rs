//! `ports MODEL WEIGHTS.bpk TOKEN...` loads a burnpack strictly and prints the model's outputs.
//! The models are SmolLM2-135M and all-MiniLM-L6-v2, under names that are not their sources'.
//! This file is also their schema.

#[path = "../llama.rs"]
mod llama;

use burn::module::Module;
use burn::nn::transformer::*;
use burn::nn::*;
use burn::store::{BurnpackStore, ModuleSnapshot};
use burn::tensor::{Device, Int, Tensor, TensorData};
use llama::{Block, Mixer};

const WIDTH: usize = 576;
const HEAD: usize = 64;

fn linear(from: usize, to: usize, device: &Device) -> Linear {
    LinearConfig::new(from, to).with_bias(false).with_initializer(Initializer::Zeros).init(device)
}

fn table(rows: usize, width: usize, device: &Device) -> Embedding {
    EmbeddingConfig::new(rows, width).with_initializer(Initializer::Zeros).init(device)
}

#[derive(Module, Debug)]
struct Talker {
    tokens: Embedding,
    blocks: Vec<Block>,
    last_norm: RmsNorm,
    logits: Linear,
}

impl Talker {
    fn new(device: &Device) -> Self {
        let norm = || RmsNormConfig::new(WIDTH).with_epsilon(1e-5).init(device);
        let from_width = |to| linear(WIDTH, to, device);
        let block = |_| Block {
            ffn_norm: norm(),
            mixer_norm: norm(),
            mixer: Mixer {
                query: from_width(WIDTH),
                key: from_width(3 * HEAD),
                value: from_width(3 * HEAD),
                out: from_width(WIDTH),
                head: HEAD,
            },
            glu: SwiGluConfig::new(WIDTH, 1536).with_initializer(Initializer::Zeros).init(device),
            shrink: linear(1536, WIDTH, device),
        };
        Self {
            tokens: table(49152, WIDTH, device),
            blocks: (0..30).map(block).collect(),
            last_norm: norm(),
            logits: from_width(49152),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let rope = RotaryEncodingConfig::new(16, HEAD).with_theta(1e5).init(&tokens.device());
        let x = self.blocks.iter().fold(self.tokens.forward(tokens), |x, b| b.forward(x, &rope));
        let [_, length, _] = x.dims();
        self.logits.forward(self.last_norm.forward(x.narrow(1, length - 1, 1)))
    }
}

#[derive(Module, Debug)]
struct Reader {
    segments: Embedding,
    positions: Embedding,
    words: Embedding,
    norm: LayerNorm,
    stack: TransformerEncoder,
}

impl Reader {
    fn new(device: &Device) -> Self {
        let stack = TransformerEncoderConfig::new(384, 1536, 12, 6).with_layer_norm_eps(1e-12);
        Self {
            segments: table(2, 384, device),
            positions: table(512, 384, device),
            words: table(30522, 384, device),
            norm: LayerNormConfig::new(384).with_epsilon(1e-12).init(device),
            stack: stack.with_dropout(0.0).with_initializer(Initializer::Zeros).init(device),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let places = Tensor::arange(0..tokens.dims()[1] as i64, &tokens.device()).unsqueeze();
        let x = self.segments.forward(tokens.zeros_like()) + self.positions.forward(places);
        let x = self.norm.forward(x + self.words.forward(tokens));
        self.stack.forward(TransformerEncoderInput::new(x))
    }
}

fn loaded<M: Module>(mut model: M, path: &str) -> M {
    let result = model.load_from(&mut BurnpackStore::from_file(path)).unwrap();
    assert!(result.unused.is_empty(), "unused: {:?}", result.unused);
    model
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (weights, device) = (&arguments[2], &Device::default());
    let tokens: Vec<i32> = arguments[3..].iter().map(|each| each.parse().unwrap()).collect();
    let shape = [1, tokens.len()];
    let tokens = Tensor::from_data(TensorData::new(tokens, shape), device);
    let output = match arguments[1].as_str() {
        "Talker" => loaded(Talker::new(device), weights).forward(tokens),
        _ => loaded(Reader::new(device), weights).forward(tokens),
    };
    println!("{}", serde_json::json!(output.into_data().iter::<f32>().collect::<Vec<_>>()));
}
