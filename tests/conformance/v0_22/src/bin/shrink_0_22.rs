//! Quantized weights and LoRA adapters, as Burn sees them. Each command prints JSON.
//!
//!   run FILE       loads the file strictly into `Net`, through a store
//!   half FILE      loads it with `load_file`, on a device that computes in f16
//!   adapted FILE   loads it into a `Net` with adapters on all but `turned`
//!   tune FILE      saves a `Net` with adapters that are not zero
//!   tune-q FILE    the same, over quantized weights

use burn::module::{Lora, Module, ModuleMapper, Param, ParamGroup, QLora, Quantizer};
use burn::nn::*;
use burn::store::{BurnpackStore, ModuleSnapshot};
use burn::tensor::quantization::{Calibration, QuantScheme, QuantStore, QuantValue, ScaleDtype};
use burn::tensor::{DType, Device, Distribution, FloatDType, Int, Tensor};
use serde_json::{json, Value};

#[derive(Module, Debug)]
struct Net {
    table: Embedding,
    norm: LayerNorm,
    up: Linear,
    turned: Linear,
    square: Linear,
    head: Linear,
}

fn numbers<const D: usize>(tensor: Tensor<D>) -> Value {
    json!(tensor.into_data().iter::<f64>().collect::<Vec<_>>())
}

/// The matrix that a layer really multiplies by, which a backend may have quantized again.
fn applied(layer: &Linear, device: &Device) -> Tensor<2> {
    let weight = layer.weight.val();
    burn::tensor::module::linear(Tensor::eye(weight.dims()[0], device), weight, None)
}

impl Net {
    fn new(device: &Device) -> Self {
        Self {
            table: EmbeddingConfig::new(10, 32).init(device),
            norm: LayerNormConfig::new(32).init(device),
            up: LinearConfig::new(32, 96).init(device),
            turned: LinearConfig::new(96, 64).with_layout(LinearLayout::Col).init(device),
            square: LinearConfig::new(64, 64).with_layout(LinearLayout::Col).init(device),
            head: LinearConfig::new(64, 3).init(device),
        }
    }

    fn report(&self, device: &Device) -> Value {
        let layers = [
            ("up", &self.up),
            ("turned", &self.turned),
            ("square", &self.square),
            ("head", &self.head),
        ];
        let describe = |weight: Tensor<2>, applied| {
            let quantized = matches!(weight.dtype(), DType::QFloat(_));
            json!({"quantized": quantized, "values": numbers(weight.dequantize()), "applied": applied})
        };
        let rows = self.table.forward(Tensor::<1, Int>::arange(0..10, device).reshape([2, 5]));
        let mut report = json!({"table": describe(self.table.weight.val(), numbers(rows.clone()))});
        let mut x = self.norm.forward(rows);
        for (name, layer) in layers {
            report[name] = describe(layer.weight.val(), numbers(applied(layer, device)));
            x = layer.forward(x).tanh();
        }
        report["outputs"] = numbers(x);
        report
    }
}

/// Stands in for training: a new adapter's second factor is all zeros.
struct Nudge;

impl ModuleMapper for Nudge {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        match param.val().dims()[0] {
            RANK => param.map(|zeros| zeros.random_like(Distribution::Normal(0.0, 0.05))),
            _ => param,
        }
    }
}

const RANK: usize = 4;

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (command, path, device) = (arguments[1].as_str(), &arguments[2], &mut Device::default());
    if command == "half" {
        device.configure(FloatDType::F16).unwrap();
    }
    device.seed(1);
    let lora = Lora::new(RANK, 6.0);
    let mut model = match command {
        "run" | "half" => Net::new(device),
        // Burn cannot load an adapted, oblong Linear with the column layout, even from its own file.
        "adapted" => Net { turned: Net::new(device).turned, ..Net::new(device).apply_lora(lora) },
        "tune-q" => {
            let scheme =
                QuantScheme::default().with_value(QuantValue::Q8S).with_store(QuantStore::Native);
            let mut quantizer =
                Quantizer::new(Calibration::MinMax, scheme.per_block([32], ScaleDtype::F32));
            quantizer.set_param_group(ParamGroup::from_paths(vec!["table.weight", "up.weight"]));
            Net::new(device).apply_qlora(QLora::new(lora, quantizer))
        }
        _ => Net::new(device).apply_lora(lora),
    };
    if command.starts_with("tune") {
        model = model.map(&mut Nudge);
        model.clone().save_file(path).unwrap();
    } else if command == "half" {
        model = model.load_file(path);
    } else {
        let result = model.load_from(&mut BurnpackStore::from_file(path)).unwrap();
        assert!(result.unused.is_empty(), "unused: {:?}", result.unused);
    }
    println!("{}", model.report(device));
}
