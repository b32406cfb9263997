//! `shrink run FILE` loads a burnpack or a record into the `Net` of Burn 0.22's program of this
//! name, and prints the same report.

use burn::backend::NdArray;
use burn::nn::*;
use burn::prelude::*;
use burn::record::{BinFileRecorder, FullPrecisionSettings, NamedMpkFileRecorder};
use burn::tensor::DType;
use burn_store::{BurnpackStore, ModuleSnapshot};
use serde_json::{json, Value};

#[derive(Module, Debug)]
struct Net<B: Backend> {
    table: Embedding<B>,
    norm: LayerNorm<B>,
    up: Linear<B>,
    turned: Linear<B>,
    square: Linear<B>,
    head: Linear<B>,
}

fn numbers<const D: usize>(tensor: Tensor<NdArray, D>) -> Value {
    json!(tensor.into_data().iter::<f64>().collect::<Vec<_>>())
}

fn describe(weight: Tensor<NdArray, 2>, applied: Value) -> Value {
    let quantized = matches!(weight.dtype(), DType::QFloat(_));
    json!({"quantized": quantized, "values": numbers(weight.dequantize()), "applied": applied})
}

fn main() {
    let (path, device) = (std::env::args().nth(2).unwrap(), &Default::default());
    let mut net = Net::<NdArray> {
        table: EmbeddingConfig::new(10, 32).init(device),
        norm: LayerNormConfig::new(32).init(device),
        up: LinearConfig::new(32, 96).init(device),
        turned: LinearConfig::new(96, 64).with_layout(LinearLayout::Col).init(device),
        square: LinearConfig::new(64, 64).with_layout(LinearLayout::Col).init(device),
        head: LinearConfig::new(64, 3).init(device),
    };
    if path.ends_with(".bpk") {
        net.load_from(&mut BurnpackStore::from_file(path)).unwrap();
    } else if path.ends_with(".bin") {
        net =
            net.load_file(path, &BinFileRecorder::<FullPrecisionSettings>::new(), device).unwrap();
    } else {
        net = net
            .load_file(path, &NamedMpkFileRecorder::<FullPrecisionSettings>::new(), device)
            .unwrap();
    }
    let rows = net.table.forward(Tensor::<NdArray, 1, Int>::arange(0..10, device).reshape([2, 5]));
    let mut report = json!({"table": describe(net.table.weight.val(), numbers(rows.clone()))});
    let mut x = net.norm.forward(rows);
    for (name, layer) in
        [("up", net.up), ("turned", net.turned), ("square", net.square), ("head", net.head)]
    {
        let weight = layer.weight.val();
        let applied = burn::tensor::module::linear(
            Tensor::eye(weight.dims()[0], device),
            weight.clone(),
            None,
        );
        report[name] = describe(weight, numbers(applied));
        x = layer.forward(x).tanh();
    }
    report["outputs"] = numbers(x);
    println!("{report}");
}
