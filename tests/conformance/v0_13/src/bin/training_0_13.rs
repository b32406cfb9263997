//! `train FOLDER`, as for 0.21. Here ids are UUIDs, and a scheduler's record is a tuple.

#[path = "../../../training_records.rs"]
mod shared;

use burn::lr_scheduler::{
    cosine::CosineAnnealingLrSchedulerConfig, exponential::ExponentialLrSchedulerConfig,
    linear::LinearLrSchedulerConfig, LrScheduler,
};
use burn::module::Module;
use burn::optim::{momentum::MomentumConfig, AdamConfig, Optimizer, SgdConfig};
use burn::record::{FullPrecisionSettings, NamedMpkFileRecorder, Record, Recorder};
use serde_json::{json, Value};
use shared::*;
use std::path::{Path, PathBuf};

fn save(folder: &Path, name: &str, record: impl Record<B>) {
    let recorder = NamedMpkFileRecorder::<FullPrecisionSettings>::new();
    Recorder::<B>::record(&recorder, record, folder.join("checkpoint").join(name)).unwrap();
}

fn run(
    folder: PathBuf,
    mut optimizer: impl Optimizer<Model<B>, B>,
    mut scheduler: impl LrScheduler<B>,
) -> Value {
    let mut rates: Vec<f64> = (0..SAVED_AT).map(|_| scheduler.step()).collect();
    let model = train(model(true), &mut optimizer, 0, &rates);
    save(&folder, "model-1", model.clone().into_record());
    save(&folder, "optim-1", optimizer.to_record());
    save(&folder, "scheduler-1", scheduler.to_record());
    rates.extend((SAVED_AT..STEPS).map(|_| scheduler.step()));
    let model = train(model, &mut optimizer, SAVED_AT, &rates[SAVED_AT..]);
    let weights = [model.first.weight, model.second.weight].map(|w| w.val().into_data().value);
    json!({"rates": rates, "weights": weights.concat()})
}

fn main() {
    let folder = PathBuf::from(std::env::args().nth(2).unwrap());
    <B as burn::tensor::backend::Backend>::seed(1);
    let sgd = |momentum| SgdConfig::new().with_momentum(momentum).init();
    let linear = LinearLrSchedulerConfig::new(0.05, 0.005, 20).init();
    let cosine = CosineAnnealingLrSchedulerConfig::new(0.05, 20).init();
    let exponential = ExponentialLrSchedulerConfig::new(0.05, 0.9).init();
    let results = json!({
        "adam": run(folder.join("adam"), AdamConfig::new().init(), linear),
        "sgd": run(folder.join("sgd"), sgd(Some(MomentumConfig::new())), cosine),
        "plain-sgd": run(folder.join("plain-sgd"), sgd(None), exponential),
    });
    println!("{results}");
}
