//! `pytorch RECORD INPUT.json` loads a .bin or .mpk record and prints the model's outputs.
//! The struct mirrors `Small` of tests/pytorch/models.py, field for field.

use burn::backend::NdArray;
use burn::nn::conv::{Conv1d, Conv1dConfig};
use burn::nn::*;
use burn::prelude::*;
use burn::record::{BinFileRecorder, FullPrecisionSettings, NamedMpkFileRecorder};

#[derive(Module, Debug)]
struct Small<B: Backend> {
    front: (Conv1d<B>, BatchNorm<B>, Relu),
    dropout: Dropout,
    lstm: Lstm<B>,
    norm: LayerNorm<B>,
    layers: Vec<Linear<B>>,
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (path, device) = (&arguments[1], &Default::default());
    let square = |bias| LinearConfig::new(4, 4).with_bias(bias).init(device);
    let model = Small::<NdArray> {
        front: (
            Conv1dConfig::new(2, 4, 3).init(device),
            BatchNormConfig::new(4).init(device),
            Relu,
        ),
        dropout: DropoutConfig::new(0.5).init(),
        lstm: LstmConfig::new(4, 4, true).init(device),
        norm: LayerNormConfig::new(4).init(device),
        layers: vec![square(true), square(false)],
    };
    let model = if path.ends_with(".bin") {
        model.load_file(path, &BinFileRecorder::<FullPrecisionSettings>::new(), device)
    } else {
        model.load_file(path, &NamedMpkFileRecorder::<FullPrecisionSettings>::new(), device)
    }
    .unwrap();
    let input = std::fs::read_to_string(&arguments[2]).unwrap();
    let (shape, values): (Vec<usize>, Vec<f32>) = serde_json::from_str(&input).unwrap();
    let x = Tensor::<NdArray, 3>::from_data(TensorData::new(values, shape), device);
    let (conv, norm, activation) = &model.front;
    let x = activation.forward(norm.forward(conv.forward(x))).swap_dims(1, 2);
    let x = model.norm.forward(model.lstm.forward(model.dropout.forward(x), None).0);
    let output = model.layers.iter().fold(x, |x, layer| layer.forward(x)).into_data();
    println!("{}", serde_json::json!(output.iter::<f32>().collect::<Vec<_>>()));
}
