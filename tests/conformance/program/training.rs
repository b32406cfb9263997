//! The records of each optimizer after two steps and of each scheduler after three, up to 0.21.
//!
//! The JSON recorder's file serves as the expected values: it can be read without burnstore.

use crate::formats::{Full, Half};
use crate::models::mlp::Mlp;
use crate::prelude::*;
use burn::lr_scheduler::{cosine::*, exponential::*, linear::*, noam::*, LrScheduler};
use burn::optim::{momentum::MomentumConfig, *};
use burn::serde::Serialize;

type Training = burn::backend::Autodiff<B>;

fn save<R: FileRecorder<B>, I: Serialize>(item: &I, path: &Path) {
    R::default().save_item(BurnRecord::<_, B>::new::<R>(item), path.into()).unwrap();
}

fn save_each<I: Serialize>(item: &I, folder: &Path, name: &str) {
    let path = folder.join(format!("{name}-full"));
    save::<NamedMpkFileRecorder<Full>, I>(item, &path);
    save::<BinFileRecorder<Full>, I>(item, &path);
    save::<JsonGzFileRecorder<Full>, I>(item, &path);
}

/// States are kept in a hash map. Each new map has another order, so one of them is sorted.
fn in_id_order<I: Serialize>(item: impl Fn() -> I) -> I {
    let is_sorted = |item: &I| {
        let text = serde_json::to_string(item).unwrap();
        let sorted = serde_json::from_str::<std::collections::BTreeMap<String, Value>>(&text);
        sorted.unwrap().keys().is_sorted_by_key(|id| text.find(id))
    };
    (0..200).map(|_| item()).find(is_sorted).unwrap_or_else(item)
}

fn train<O: Optimizer<Mlp<Training>, Training>>(optimizer: &mut O, bias: bool) {
    let lift = |layer: Linear<B>| {
        fn tracked<const D: usize>(param: Param<Tensor<B, D>>) -> Param<Tensor<Training, D>> {
            let (id, tensor, ..) = param.consume();
            Param::initialized(id, Tensor::from_inner(tensor).require_grad())
        }
        Linear { weight: tracked(layer.weight), bias: layer.bias.map(tracked) }
    };
    let Mlp { hidden, output } = Mlp::trained(bias);
    let mut model = Mlp { hidden: lift(hidden), output: lift(output) };
    for _ in 0..2 {
        let y = model.output.forward(model.hidden.forward(Tensor::from_inner(input([2, 3]))));
        let gradients = GradientsParams::from_grads((y.clone() * y).sum().backward(), &model);
        model = optimizer.step(0.1, model, gradients);
    }
}

fn optimizer<O: Optimizer<Mlp<Training>, Training>>(
    folder: &Path,
    name: &str,
    mut optimizer: O,
) -> O {
    train(&mut optimizer, name != "muon");
    let item = in_id_order(|| optimizer.to_record().into_item::<Full>());
    save_each(&item, folder, &format!("optimizer-{name}"));
    optimizer
}

#[cfg(not(feature = "v16"))]
fn scheduler<S: LrScheduler<B>>(folder: &Path, name: &str, mut scheduler: S) {
    let rates: Vec<f64> = (0..3).map(|_| scheduler.step()).collect();
    let item = scheduler.to_record().into_item::<Full>();
    save_scheduler(folder, name, &item, rates, scheduler.step());
}

#[cfg(feature = "v16")]
fn scheduler<S: LrScheduler>(folder: &Path, name: &str, mut scheduler: S) {
    let rates: Vec<f64> = (0..3).map(|_| scheduler.step()).collect();
    let item = scheduler.to_record::<B>().into_item::<Full>();
    save_scheduler(folder, name, &item, rates, scheduler.step());
}

fn save_scheduler<I: Serialize>(folder: &Path, name: &str, item: &I, rates: Vec<f64>, next: f64) {
    let name = format!("scheduler-{name}");
    save_each(item, folder, &name);
    crate::fixtures::expect(
        folder,
        &format!("{name}-full"),
        &json!({"rates": rates, "next": next}),
    );
}

macro_rules! init {
    ($config:expr) => {{
        let scheduler = $config.init();
        #[cfg(feature = "v16")]
        let scheduler = scheduler.unwrap();
        scheduler
    }};
}

pub fn write(folder: &Path) {
    let momentum = Some(MomentumConfig::new());
    let adam = optimizer(folder, "adam", AdamConfig::new().init());
    let item = in_id_order(|| adam.to_record().into_item::<Half>());
    save::<NamedMpkFileRecorder<Half>, _>(&item, &folder.join("optimizer-adam-half"));
    optimizer(folder, "adamw", AdamWConfig::new().init());
    optimizer(folder, "sgd", SgdConfig::new().with_momentum(momentum).init());
    optimizer(folder, "plainsgd", SgdConfig::new().init());
    optimizer(folder, "adagrad", AdaGradConfig::new().init());
    optimizer(folder, "rmsprop", RmsPropConfig::new().with_centered(true).init());
    #[cfg(feature = "v20")]
    optimizer(folder, "muon", MuonConfig::new().init());
    #[cfg(feature = "v21")]
    {
        optimizer(folder, "amsgrad", AdamConfig::new().with_amsgrad(true).init());
        optimizer(folder, "adan", AdanConfig::new().init());
    }

    let linear = LinearLrSchedulerConfig::new(0.5, 0.1, 10);
    let cosine = CosineAnnealingLrSchedulerConfig::new(0.5, 10);
    let exponential = ExponentialLrSchedulerConfig::new(0.5, 0.9);
    let noam = NoamLrSchedulerConfig::new(0.5);
    scheduler(folder, "constant", 0.5);
    scheduler(folder, "linear", init!(linear));
    scheduler(folder, "cosine", init!(cosine));
    scheduler(folder, "exponential", init!(exponential));
    scheduler(folder, "noam", init!(noam));
    #[cfg(feature = "v16")]
    scheduler(folder, "step", init!(burn::lr_scheduler::step::StepLrSchedulerConfig::new(0.5, 2)));
    #[cfg(feature = "v19")]
    {
        let composed = burn::lr_scheduler::composed::ComposedLrSchedulerConfig::new();
        let composed = composed.linear(linear).cosine(cosine).exponential(exponential).noam(noam);
        scheduler(folder, "composed", init!(composed));
    }
}
