//! `minilm WEIGHTS.bpk TOKENS.json` prints all-MiniLM-L6-v2's vector for each row of tokens.
//! With `q8|q4 OUT.bpk` after these, Burn's own quantizer runs first, and its result is saved.

use burn::module::{Module, Quantizer};
use burn::nn::*;
use burn::store::{BurnpackStore, ModuleSnapshot};
use burn::tensor::activation::{gelu, softmax};
use burn::tensor::quantization::{Calibration, QuantScheme, QuantStore, QuantValue, ScaleDtype};
use burn::tensor::{Device, Int, Tensor, TensorData};

const WIDTH: usize = 384;
const HEADS: usize = 12;

fn norm(device: &Device) -> LayerNorm {
    LayerNormConfig::new(WIDTH).with_epsilon(1e-12).init(device)
}

#[derive(Module, Debug)]
struct Residual {
    dense: Linear,
    norm: LayerNorm,
}

impl Residual {
    fn forward(&self, x: Tensor<3>, skipped: Tensor<3>) -> Tensor<3> {
        self.norm.forward(self.dense.forward(x) + skipped)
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
}

impl Layer {
    fn new(device: &Device) -> Self {
        let linear = |from, to| LinearConfig::new(from, to).init(device);
        let residual = |from| Residual { dense: linear(from, WIDTH), norm: norm(device) };
        Self {
            query: linear(WIDTH, WIDTH),
            key: linear(WIDTH, WIDTH),
            value: linear(WIDTH, WIDTH),
            attention: residual(WIDTH),
            intermediate: linear(WIDTH, 4 * WIDTH),
            output: residual(4 * WIDTH),
        }
    }

    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let [batch, length, _] = x.dims();
        let [query, key, value] = [&self.query, &self.key, &self.value].map(|layer| {
            layer.forward(x.clone()).reshape([batch, length, HEADS, WIDTH / HEADS]).swap_dims(1, 2)
        });
        let scores = query.matmul(key.transpose()) / ((WIDTH / HEADS) as f32).sqrt();
        let context = softmax(scores, 3).matmul(value).swap_dims(1, 2).reshape(x.dims());
        let x = self.attention.forward(context, x);
        self.output.forward(gelu(self.intermediate.forward(x.clone())), x)
    }
}

#[derive(Module, Debug)]
struct MiniLm {
    word_embeddings: Embedding,
    position_embeddings: Embedding,
    token_type_embeddings: Embedding,
    norm: LayerNorm,
    layer: Vec<Layer>,
    pooler: Linear,
}

impl MiniLm {
    fn new(device: &Device) -> Self {
        let table = |rows| EmbeddingConfig::new(rows, WIDTH).init(device);
        Self {
            word_embeddings: table(30522),
            position_embeddings: table(512),
            token_type_embeddings: table(2),
            norm: norm(device),
            layer: (0..6).map(|_| Layer::new(device)).collect(),
            pooler: LinearConfig::new(WIDTH, WIDTH).init(device),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let places = Tensor::<1, Int>::arange(0..tokens.dims()[1] as i64, &tokens.device());
        let x = self.token_type_embeddings.forward(tokens.zeros_like())
            + self.word_embeddings.forward(tokens)
            + self.position_embeddings.forward(places.unsqueeze());
        self.layer.iter().fold(self.norm.forward(x), |x, layer| layer.forward(x)).mean_dim(1)
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let device = &Device::default();
    let mut model = MiniLm::new(device);
    let result = model.load_from(&mut BurnpackStore::from_file(&arguments[1])).unwrap();
    assert!(result.unused.is_empty(), "unused: {:?}", result.unused);
    if let [width, path] = &arguments[3..] {
        let value = if width == "q4" { QuantValue::Q4S } else { QuantValue::Q8S };
        let scheme = QuantScheme::default().with_value(value).with_store(QuantStore::Native);
        let scheme = scheme.per_block([32], ScaleDtype::F32);
        model = model.quantize_weights(&mut Quantizer::new(Calibration::MinMax, scheme));
        model.clone().save_file(path).unwrap();
    }
    let text = std::fs::read_to_string(&arguments[2]).unwrap();
    let rows: Vec<Vec<i32>> = serde_json::from_str(&text).unwrap();
    let tokens = TensorData::new(rows.concat(), [rows.len(), rows[0].len()]);
    let vectors = model.forward(Tensor::from_data(tokens, device)).into_data();
    println!("{}", serde_json::json!(vectors.iter::<f32>().collect::<Vec<_>>()));
}
