//! `pytorch MODEL WEIGHTS.bpk INPUT.json` loads a burnpack strictly and prints the model's outputs.
//! The models are those of tests/pytorch/models.py. This file is also their schema.

use burn::module::Module;
use burn::nn::attention::{MhaInput, MultiHeadAttention, MultiHeadAttentionConfig};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::gru::{BiGru, BiGruConfig, Gru, GruConfig};
use burn::nn::pool::MaxPool2dConfig;
use burn::nn::transformer::*;
use burn::nn::*;
use burn::store::{BurnpackStore, ModuleSnapshot};
use burn::tensor::activation::{gelu, relu};
use burn::tensor::{Device, Int, Tensor, TensorData};

const WIDTH: usize = 8;

fn convolution(from: usize, to: usize, size: usize, stride: usize, device: &Device) -> Conv2d {
    let edge = size / 2;
    Conv2dConfig::new([from, to], [size, size])
        .with_stride([stride, stride])
        .with_padding(PaddingConfig2d::Explicit(edge, edge, edge, edge))
        .with_bias(false)
        .with_initializer(Initializer::Zeros)
        .init(device)
}

fn norm(channels: usize, device: &Device) -> BatchNorm {
    BatchNormConfig::new(channels).init(device)
}

fn pooled(x: Tensor<4>, size: usize, edge: usize) -> Tensor<4> {
    let padding = PaddingConfig2d::Explicit(edge, edge, edge, edge);
    MaxPool2dConfig::new([size, size]).with_strides([2, 2]).with_padding(padding).init().forward(x)
}

#[derive(Module, Debug)]
struct Stage {
    conv: Conv2d,
    norm: BatchNorm,
}

#[derive(Module, Debug)]
struct Digits {
    conv1: Stage,
    conv2: Stage,
    fc1: Linear,
    fc2: Linear,
    fc3: Linear,
}

impl Digits {
    fn new(device: &Device) -> Self {
        let stage = |from| Stage {
            conv: Conv2dConfig::new([from, 64], [3, 3]).init(device),
            norm: norm(64, device),
        };
        let linear = |from, to| LinearConfig::new(from, to).init(device);
        let (fc1, fc2, fc3) = (linear(1600, 128), linear(128, 128), linear(128, 10));
        Self { conv1: stage(1), conv2: stage(64), fc1, fc2, fc3 }
    }

    fn forward(&self, mut x: Tensor<4>) -> Tensor<2> {
        for stage in [&self.conv1, &self.conv2] {
            x = relu(stage.norm.forward(stage.conv.forward(x)));
            x = pooled(x, 2, 0);
        }
        let x = gelu(self.fc1.forward(x.reshape([1, 1600])));
        self.fc3.forward(gelu(self.fc2.forward(x)))
    }
}

#[derive(Module, Debug)]
struct Residual {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    downsample: Option<(Conv2d, BatchNorm)>,
}

impl Residual {
    fn new(from: usize, to: usize, device: &Device) -> Self {
        Self {
            conv1: convolution(from, to, 3, to / from, device),
            bn1: norm(to, device),
            conv2: convolution(to, to, 3, 1, device),
            bn2: norm(to, device),
            downsample: (from != to)
                .then(|| (convolution(from, to, 1, 2, device), norm(to, device))),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let inner = relu(self.bn1.forward(self.conv1.forward(x.clone())));
        let shortcut = match &self.downsample {
            Some((conv, norm)) => norm.forward(conv.forward(x)),
            None => x,
        };
        relu(self.bn2.forward(self.conv2.forward(inner)) + shortcut)
    }
}

#[derive(Module, Debug)]
struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm,
    layer1: Vec<Residual>,
    layer2: Vec<Residual>,
    layer3: Vec<Residual>,
    layer4: Vec<Residual>,
    fc: Linear,
}

impl ResNet {
    fn new(device: &Device) -> Self {
        let layer = |from, to| vec![Residual::new(from, to, device), Residual::new(to, to, device)];
        Self {
            conv1: convolution(3, 64, 7, 2, device),
            bn1: norm(64, device),
            layer1: layer(64, 64),
            layer2: layer(64, 128),
            layer3: layer(128, 256),
            layer4: layer(256, 512),
            fc: LinearConfig::new(512, 1000).init(device),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<2> {
        let x = relu(self.bn1.forward(self.conv1.forward(x)));
        let x = pooled(x, 3, 1);
        let layers = [&self.layer1, &self.layer2, &self.layer3, &self.layer4];
        let x = layers.into_iter().flatten().fold(x, |x, block| block.forward(x));
        self.fc.forward(x.mean_dim(3).mean_dim(2).reshape([1, 512]))
    }
}

#[derive(Module, Debug)]
enum Step {
    Dense(Linear),
    Scale(RmsNorm),
    Slope(PRelu),
}

#[derive(Module, Debug)]
struct Tagger {
    table: Embedding,
    square: Linear,
    norm: BatchNorm,
    attention: MultiHeadAttention,
    encoder: TransformerEncoder,
    decoder: TransformerDecoder,
    lstm: Lstm,
    stack: Vec<BiLstm>,
    gru: Gru,
    both: BiGru,
    steps: Vec<Step>,
    mlp: Vec<Linear>,
}

impl Tagger {
    fn new(device: &Device) -> Self {
        let square = |bias| LinearConfig::new(WIDTH, WIDTH).with_bias(bias).init(device);
        let both_ways = || BiLstmConfig::new(WIDTH, WIDTH / 2, true).init(device);
        Self {
            table: EmbeddingConfig::new(WIDTH, WIDTH).init(device),
            square: square(false),
            norm: norm(WIDTH, device),
            attention: MultiHeadAttentionConfig::new(WIDTH, 2).init(device),
            encoder: TransformerEncoderConfig::new(WIDTH, WIDTH, 2, 2).init(device),
            decoder: TransformerDecoderConfig::new(WIDTH, 12, 2, 1).init(device),
            lstm: LstmConfig::new(WIDTH, WIDTH, true).init(device),
            stack: vec![both_ways(), both_ways()],
            gru: GruConfig::new(WIDTH, WIDTH, true).init(device),
            both: BiGruConfig::new(WIDTH, WIDTH / 2, true).init(device),
            steps: vec![
                Step::Dense(square(true)),
                Step::Scale(RmsNormConfig::new(WIDTH).init(device)),
                Step::Slope(PReluConfig::new().init(device)),
            ],
            mlp: vec![square(true), square(true), square(true)],
        }
    }

    /// Every layer's output, so that a later layer cannot wash out an earlier one's fault.
    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let x = self.table.forward(tokens);
        let steps = self.steps.iter().fold(x.clone(), |x, step| match step {
            Step::Dense(layer) => layer.forward(x),
            Step::Scale(layer) => layer.forward(x),
            Step::Slope(layer) => layer.forward(x),
        });
        let square = self.square.forward(x.clone());
        let outputs = vec![
            self.norm.forward(square.clone().swap_dims(1, 2)).swap_dims(1, 2),
            self.attention.forward(MhaInput::new(x.clone(), square.clone(), steps.clone())).context,
            self.encoder.forward(TransformerEncoderInput::new(x.clone())),
            self.decoder.forward(TransformerDecoderInput::new(x.clone(), square)),
            self.lstm.forward(x.clone(), None).0,
            self.stack.iter().fold(x.clone(), |x, layer| layer.forward(x, None).0),
            self.gru.forward(x.clone(), None),
            self.both.forward(x.clone(), None).0,
            steps,
            self.mlp.iter().fold(x, |x, layer| layer.forward(x).tanh()),
        ];
        Tensor::cat(outputs, 0)
    }
}

#[derive(Module, Debug)]
struct NormFirst {
    encoder: TransformerEncoder,
    decoder: TransformerDecoder,
    after: TransformerEncoder,
    columns: Linear,
}

impl NormFirst {
    fn new(device: &Device) -> Self {
        let encoder = |layers| TransformerEncoderConfig::new(WIDTH, 12, 2, layers);
        let decoder = TransformerDecoderConfig::new(WIDTH, 12, 2, 2).with_norm_first(true);
        Self {
            encoder: encoder(2).with_norm_first(true).init(device),
            decoder: decoder.init(device),
            after: encoder(1).init(device),
            columns: LinearConfig::new(WIDTH, WIDTH).with_layout(LinearLayout::Col).init(device),
        }
    }

    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let outputs = vec![
            self.encoder.forward(TransformerEncoderInput::new(x.clone())),
            self.decoder.forward(TransformerDecoderInput::new(x.clone(), -x.clone())),
            self.after.forward(TransformerEncoderInput::new(x.clone())),
            self.columns.forward(x),
        ];
        Tensor::cat(outputs, 0)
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
    let input = std::fs::read_to_string(&arguments[3]).unwrap();
    let (shape, values): (Vec<usize>, Vec<f32>) = serde_json::from_str(&input).unwrap();
    let input = TensorData::new(values, shape);
    let output = match arguments[1].as_str() {
        "digits" => {
            let model = loaded(Digits::new(device), weights);
            model.forward(Tensor::from_data(input, device)).into_data()
        }
        "resnet" => {
            let model = loaded(ResNet::new(device), weights);
            model.forward(Tensor::from_data(input, device)).into_data()
        }
        "norm_first" => {
            let model = loaded(NormFirst::new(device), weights);
            model.forward(Tensor::from_data(input, device)).into_data()
        }
        _ => {
            let model = loaded(Tagger::new(device), weights);
            model.forward(Tensor::<2>::from_data(input, device).int()).into_data()
        }
    };
    println!("{}", serde_json::json!(output.iter::<f32>().collect::<Vec<_>>()));
}
