//! The burnpacks of each optimizer after two steps and of each scheduler after three.

use crate::models::mlp::Mlp;
use crate::prelude::*;
use burn::lr_scheduler::{composed::*, cosine::*, exponential::*, linear::*, noam::*, step::*};
use burn::lr_scheduler::{module_lr_scheduler::ModuleLrScheduler, sequential::*};
use burn::optim::{momentum::MomentumConfig, *};
use burn::store::burn_pack::Reader;

fn contents(path: &Path) -> Value {
    let reader = Reader::from_file(path).unwrap();
    let mut listing = crate::tensors::list("bpk", path);
    listing["scalars"] = json!(reader.scalars());
    listing["metadata"] = json!(reader.metadata());
    listing
}

fn start(bias: bool) -> Mlp {
    Mlp::trained(bias).train().unfreeze()
}

fn loss(model: &Mlp) -> (f64, GradientsParams) {
    let x = Tensor::<2>::from_data(input([2, 3]).into_data(), &device().autodiff());
    let y = model.output.forward(model.hidden.forward(x));
    let loss = (y.clone() * y).sum();
    let gradients = GradientsParams::from_grads(loss.backward(), model);
    (loss.into_scalar::<f64>(), gradients)
}

fn keep(folder: &Path, name: &str, save: impl Fn(&Path), more: Value) {
    let path = folder.join(format!("{name}-full.bpk"));
    save(&path);
    let mut expected = contents(&path);
    expected.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    crate::fixtures::expect(folder, &format!("{name}-full"), &expected);
}

fn optimizer(folder: &Path, name: &str, init: impl Fn() -> ModuleOptimizer) {
    let train = |_| {
        let (mut optimizer, mut model) = (init(), start(name != "muon"));
        for _ in 0..2 {
            let gradients = loss(&model).1;
            model = optimizer.step(0.1, model, gradients);
        }
        optimizer.into_bytes().unwrap().to_vec()
    };
    // States are kept in a hash map. Each new map has one of six orders, and the least is kept.
    let bytes = (0..100).map(train).min().unwrap();
    let save = |path: &Path| std::fs::write(path, &bytes).unwrap();
    keep(folder, &format!("optimizer-{name}"), save, json!({}));
}

fn scheduler(folder: &Path, name: &str, scheduler: Result<ModuleLrScheduler, String>) {
    let mut scheduler = scheduler.unwrap();
    let rates: Vec<f64> = (0..3).map(|_| scheduler.step().base()).collect();
    let more = json!({"rates": rates, "next": scheduler.clone().step().base()});
    let save = |path: &Path| scheduler.to_record().save(path).unwrap();
    keep(folder, &format!("scheduler-{name}"), save, more);
}

pub fn write(folder: &Path) {
    let momentum = Some(MomentumConfig::new());
    optimizer(folder, "adam", || AdamConfig::new().init());
    optimizer(folder, "amsgrad", || AdamConfig::new().with_amsgrad(true).init());
    optimizer(folder, "adamw", || AdamWConfig::new().init());
    optimizer(folder, "sgd", || SgdConfig::new().with_momentum(momentum.clone()).init());
    optimizer(folder, "plainsgd", || SgdConfig::new().init());
    optimizer(folder, "adagrad", || AdaGradConfig::new().init());
    optimizer(folder, "rmsprop", || RmsPropConfig::new().with_centered(true).init());
    optimizer(folder, "muon", || MuonConfig::new().init());
    optimizer(folder, "adan", || AdanConfig::new().init());
    optimizer(folder, "lion", || LionConfig::new().init());
    optimizer(folder, "lamb", || LambConfig::new().init());
    optimizer(folder, "adafactor", || AdafactorConfig::new().init());
    let mut lbfgs = LBFGSConfig::new().with_max_iter(3).init();
    lbfgs.step(0.1, start(true), |model| loss(&model));
    keep(folder, "optimizer-lbfgs", |path| lbfgs.save(path).unwrap(), json!({}));

    let linear = LinearLrSchedulerConfig::new(0.5, 0.1, 10);
    let cosine = CosineAnnealingLrSchedulerConfig::new(0.5, 10);
    let exponential = ExponentialLrSchedulerConfig::new(0.5, 0.9);
    let noam = NoamLrSchedulerConfig::new(0.5);
    scheduler(folder, "constant", Ok(ModuleLrScheduler::new(0.5)));
    scheduler(folder, "linear", linear.init());
    scheduler(folder, "cosine", cosine.init());
    scheduler(folder, "exponential", exponential.init());
    scheduler(folder, "noam", noam.init());
    scheduler(folder, "step", StepLrSchedulerConfig::new(0.5, 2).init());
    let parts = vec![linear.clone().into(), cosine.clone().into()];
    scheduler(folder, "sequential", SequentialLrSchedulerConfig::new(parts, vec![2]).init());
    let composed = ComposedLrSchedulerConfig::new().linear(linear).cosine(cosine);
    scheduler(folder, "composed", composed.exponential(exponential).noam(noam).init());
}
