//! `training FOLDER CASE...` goes on from each case's first epoch, loading the three files as a
//! `Learner` does. It saves a second epoch on the way, and prints how each case ended.

use burn::lr_scheduler::{
    composed::{ComposedLrSchedulerConfig, SchedulerReduction},
    cosine::CosineAnnealingLrSchedulerConfig,
    exponential::ExponentialLrSchedulerConfig,
    linear::LinearLrSchedulerConfig,
    module_lr_scheduler::ModuleLrScheduler,
    noam::NoamLrSchedulerConfig,
    step::StepLrSchedulerConfig,
    LrSchedulerRecord,
};
use burn::module::{Module, ParamGroup};
use burn::nn::{Linear, LinearConfig};
use burn::optim::{momentum::MomentumConfig, *};
use burn::store::ModuleRecord;
use burn::tensor::{Device, Tensor};
use serde_json::{json, Value};
use std::path::Path;

const RESUMED_AT: usize = 5;
const SAVED_AT: usize = 8;
const STEPS: usize = 12;

#[derive(Module, Debug)]
struct Model {
    first: Linear,
    second: Linear,
}

fn scheduler(case: &str) -> ModuleLrScheduler {
    let linear = LinearLrSchedulerConfig::new(0.05, 0.005, 20);
    let cosine = CosineAnnealingLrSchedulerConfig::new(0.05, 20);
    let exponential = ExponentialLrSchedulerConfig::new(0.05, 0.9);
    let noam = NoamLrSchedulerConfig::new(0.5).with_warmup_steps(8).with_model_size(16);
    let scheduler = match case {
        "adam" | "grouped" | "muon" => linear.init(),
        "sgd" => cosine.init(),
        "adamw" | "plain-sgd" => exponential.init(),
        "amsgrad" => noam.init(),
        "adagrad" => StepLrSchedulerConfig::new(0.05, 3).with_gamma(0.5).init(),
        "rmsprop" => {
            let parts = ComposedLrSchedulerConfig::new().linear(linear).cosine(cosine);
            let parts = parts.exponential(exponential).noam(noam);
            parts.with_reduction(SchedulerReduction::Avg).init()
        }
        _ => Ok(0.02.into()),
    };
    scheduler.unwrap()
}

fn optimizer(case: &str) -> ModuleOptimizer {
    match case {
        "adam" | "amsgrad" => AdamConfig::new().with_amsgrad(case == "amsgrad").init(),
        // Adam's state finds its way to Adam only by the paths of its parameters.
        "grouped" => {
            let paths = vec!["first.weight", "first.bias", "second.weight", "second.bias"];
            let group = ParamGroup::from_paths(paths);
            SgdConfig::new().init().with_group(group, AdamConfig::new().build(), None)
        }
        "sgd" => SgdConfig::new().with_momentum(Some(MomentumConfig::new())).init(),
        "plain-sgd" => SgdConfig::new().init(),
        "adamw" => AdamWConfig::new().init(),
        "adagrad" => AdaGradConfig::new().with_lr_decay(0.1).init(),
        "rmsprop" => RmsPropConfig::new().with_centered(true).init(),
        "adan" => AdanConfig::new().init(),
        _ => MuonConfig::new().init(),
    }
}

fn wave<const N: usize>(step: usize, pitch: f32, device: &Device) -> Tensor<2> {
    let values: [f32; N] = std::array::from_fn(|i| ((step * N + i) as f32 * pitch).sin());
    Tensor::<1>::from_floats(values, device).reshape([4, N / 4])
}

fn resume(folder: &Path, case: &str) -> Value {
    let device = Device::default().autodiff();
    let path = |name: &str| folder.join(case).join("checkpoint").join(format!("{name}.bpk"));
    let layer = |inputs, outputs| {
        LinearConfig::new(inputs, outputs).with_bias(case != "muon").init(&device)
    };
    let model = Model { first: layer(3, 4), second: layer(4, 2) };
    let mut model = model.load_record(ModuleRecord::load(path("model-1")).unwrap());
    let mut optimizer =
        optimizer(case).load_record(OptimizerRecord::load(path("optim-1")).unwrap());
    let record = LrSchedulerRecord::load(path("scheduler-1")).unwrap();
    let mut scheduler = scheduler(case).load_record(record);
    let mut rates = Vec::new();
    for step in RESUMED_AT..STEPS {
        if step == SAVED_AT {
            model.clone().into_record().save(path("model-2")).unwrap();
            optimizer.to_record().save(path("optim-2")).unwrap();
            scheduler.to_record().save(path("scheduler-2")).unwrap();
        }
        let rate = scheduler.step();
        rates.push(rate.base());
        let hidden = model.first.forward(wave::<12>(step, 0.7, &device)).tanh();
        let error = model.second.forward(hidden) - wave::<8>(step, 1.3, &device);
        let gradients = (error.clone() * error).mean().backward();
        let gradients = GradientsParams::from_grads(gradients, &model);
        model = optimizer.step(rate, model, gradients);
    }
    let weights: Vec<f32> = [model.first.weight, model.second.weight]
        .iter()
        .flat_map(|weight| weight.val().into_data().try_to_vec::<f32>().unwrap())
        .collect();
    json!({"rates": rates, "weights": weights})
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let mut results = json!({});
    for case in &arguments[2..] {
        results[case] = resume(Path::new(&arguments[1]), case);
    }
    println!("{results}");
}
