//! `train FOLDER` runs each case to its end, leaving checkpoints from part of the way.
//! `resume FOLDER STEP` goes on from the second epoch's records. Both print how each case ended.

#[path = "../../../training_records.rs"]
mod shared;

use burn::lr_scheduler::{
    composed::{ComposedLrSchedulerConfig, SchedulerReduction},
    cosine::CosineAnnealingLrSchedulerConfig,
    exponential::ExponentialLrSchedulerConfig,
    linear::LinearLrSchedulerConfig,
    noam::NoamLrSchedulerConfig,
    step::StepLrSchedulerConfig,
    LrScheduler,
};
use burn::module::Module;
use burn::optim::{momentum::MomentumConfig, *};
use burn::record::*;
use serde_json::{json, Value};
use shared::*;
use std::path::PathBuf;

struct Run {
    folder: PathBuf,
    case: &'static str,
    resume_at: Option<usize>,
}

impl Run {
    fn path(&self, format: &str, name: &str) -> PathBuf {
        self.folder.join(format).join(self.case).join("checkpoint").join(name)
    }

    fn save<R: Record<B>>(&self, name: &str, record: impl Fn() -> R) {
        let named = NamedMpkFileRecorder::<FullPrecisionSettings>::new();
        Recorder::<B>::record(&named, record(), self.path("mpk", name)).unwrap();
        let bincode = BinFileRecorder::<FullPrecisionSettings>::new();
        Recorder::<B>::record(&bincode, record(), self.path("bin", name)).unwrap();
    }

    fn save_half<R: Record<B>>(&self, name: &str, record: R) {
        Recorder::<B>::record(&CompactRecorder::new(), record, self.path("half", name)).unwrap();
    }

    fn load<R: Record<B>>(&self, name: &str) -> R {
        let named = NamedMpkFileRecorder::<FullPrecisionSettings>::new();
        let path = self.folder.join(self.case).join("checkpoint").join(name);
        Recorder::<B>::load(&named, path, &Default::default()).unwrap()
    }

    /// The rates of the steps that are still to come.
    fn rates<S: LrScheduler>(&self, mut scheduler: S) -> Vec<f64> {
        if let Some(step) = self.resume_at {
            scheduler = scheduler.load_record::<B>(self.load("scheduler-2"));
            return (step..STEPS).map(|_| scheduler.step()).collect();
        }
        let mut rates: Vec<f64> = (0..SAVED_AT).map(|_| scheduler.step()).collect();
        self.save("scheduler-1", || scheduler.to_record::<B>());
        if self.case == "adam" {
            self.save_half("scheduler-1", scheduler.to_record::<B>());
        }
        rates.extend((SAVED_AT..STEPS).map(|_| scheduler.step()));
        rates
    }

    fn finish<O: Optimizer<Model<B>, B>>(
        &self,
        mut optimizer: O,
        rates: Vec<f64>,
        also_save: impl Fn(&Model<B>, &O),
    ) -> Value {
        let mut model = model(self.case != "muon");
        if let Some(step) = self.resume_at {
            optimizer = optimizer.load_record(self.load("optim-2"));
            model = train(model.load_record(self.load("model-2")), &mut optimizer, step, &rates);
        } else {
            model = train(model, &mut optimizer, 0, &rates[..SAVED_AT]);
            self.save("model-1", || model.clone().into_record());
            self.save("optim-1", || optimizer.to_record());
            also_save(&model, &optimizer);
            model = train(model, &mut optimizer, SAVED_AT, &rates[SAVED_AT..]);
        }
        let weights: Vec<f32> = [model.first.weight, model.second.weight]
            .iter()
            .flat_map(|weight| weight.val().into_data().to_vec::<f32>().unwrap())
            .collect();
        json!({"rates": rates, "weights": weights})
    }
}

fn run_case(run: &Run) -> Value {
    let linear = LinearLrSchedulerConfig::new(0.05, 0.005, 20);
    let cosine = CosineAnnealingLrSchedulerConfig::new(0.05, 20);
    let exponential = ExponentialLrSchedulerConfig::new(0.05, 0.9);
    let noam = NoamLrSchedulerConfig::new(0.5).with_warmup_steps(8).with_model_size(16);
    let rates = match run.case {
        "adam" | "muon" => run.rates(linear.init().unwrap()),
        "sgd" => run.rates(cosine.init().unwrap()),
        "adamw" | "plain-sgd" => run.rates(exponential.init().unwrap()),
        "amsgrad" => run.rates(noam.init().unwrap()),
        "adagrad" => run.rates(StepLrSchedulerConfig::new(0.05, 3).with_gamma(0.5).init().unwrap()),
        "rmsprop" => {
            let parts = ComposedLrSchedulerConfig::new().linear(linear).cosine(cosine);
            let parts = parts.exponential(exponential).noam(noam);
            run.rates(parts.with_reduction(SchedulerReduction::Avg).init().unwrap())
        }
        _ => run.rates(0.02),
    };
    let momentum = (run.case == "sgd").then(MomentumConfig::new);
    match run.case {
        "adam" | "amsgrad" => {
            let optimizer = AdamConfig::new().with_amsgrad(run.case == "amsgrad").init();
            run.finish(optimizer, rates, |model, optimizer| {
                if run.case == "adam" {
                    run.save_half("model-1", model.clone().into_record());
                    run.save_half("optim-1", optimizer.to_record());
                }
            })
        }
        "sgd" | "plain-sgd" => {
            run.finish(SgdConfig::new().with_momentum(momentum).init(), rates, |_, _| {})
        }
        "adamw" => run.finish(AdamWConfig::new().init(), rates, |_, _| {}),
        "adagrad" => run.finish(AdaGradConfig::new().with_lr_decay(0.1).init(), rates, |_, _| {}),
        "rmsprop" => run.finish(RmsPropConfig::new().with_centered(true).init(), rates, |_, _| {}),
        "adan" => run.finish(AdanConfig::new().init(), rates, |_, _| {}),
        _ => run.finish(MuonConfig::new().init(), rates, |_, _| {}),
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    <B as burn::tensor::backend::Backend>::seed(&Default::default(), 1);
    let mut results = json!({});
    for case in "adam amsgrad adamw sgd plain-sgd adagrad rmsprop adan muon".split(' ') {
        results[case] = run_case(&Run {
            folder: PathBuf::from(&arguments[2]),
            case,
            resume_at: (arguments[1] == "resume").then(|| arguments[3].parse().unwrap()),
        });
    }
    println!("{results}");
}
