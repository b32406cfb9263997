//! `learner FOLDER EPOCHS FROM` has Burn's `Learner` resume the run of `learner_0_21` in FOLDER
//! from the checkpoint of epoch FROM.

use burn::data::dataloader::{batcher::Batcher, DataLoader, DataLoaderBuilder};
use burn::data::dataset::InMemDataset;
use burn::lr_scheduler::cosine::CosineAnnealingLrSchedulerConfig;
use burn::module::{Param, ParamId};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig};
use burn::optim::AdamConfig;
use burn::prelude::*;
use burn::train::metric::{LearningRateMetric, LossMetric};
use burn::train::{
    InferenceStep, Learner, RegressionOutput, SupervisedTraining, TrainOutput, TrainStep,
};
use std::sync::Arc;

#[derive(Module, Debug)]
struct Model {
    first: Linear,
    norm: BatchNorm,
    second: Linear,
    order: Param<Tensor<1, Int>>,
}

type Batch = (Tensor<2>, Tensor<2>);

impl InferenceStep for Model {
    type Input = Batch;
    type Output = RegressionOutput;

    fn step(&self, (inputs, targets): Batch) -> RegressionOutput {
        let output = self.second.forward(self.norm.forward(self.first.forward(inputs).tanh()));
        // Integers of two types cannot be added, so this fails if the file's are still i16.
        let order = self.order.val() + Tensor::<1, Int>::zeros([2], &output.device());
        let output = output.select(1, order);
        RegressionOutput::new((output.clone() - targets.clone()).square().mean(), output, targets)
    }
}

impl TrainStep for Model {
    type Input = Batch;
    type Output = RegressionOutput;

    fn step(&self, batch: Batch) -> TrainOutput<RegressionOutput> {
        let item = InferenceStep::step(self, batch);
        TrainOutput::new(self, item.loss.backward(), item)
    }
}

struct Level(f32);

impl Batcher<usize, Batch> for Level {
    fn batch(&self, items: Vec<usize>, device: &Device) -> Batch {
        let wave = |shape: [usize; 2], pitch: f32| {
            let count = shape[0] * shape[1];
            let values = (0..count).map(|i| ((items[0] * count + i) as f32 * pitch).sin());
            Tensor::<2>::from_data(TensorData::new(values.collect::<Vec<_>>(), shape), device)
        };
        (wave([4, 3], 0.7), wave([4, 2], 1.3) * 0.1 + self.0)
    }
}

fn loader(level: f32) -> Arc<dyn DataLoader<Batch>> {
    DataLoaderBuilder::new(Level(level)).batch_size(1).build(InMemDataset::new((0..4).collect()))
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let device = Device::default().autodiff();
    let layer = |inputs, outputs| LinearConfig::new(inputs, outputs).with_bias(false).init(&device);
    let norm = BatchNormConfig::new(4).init(&device);
    // The run has 0, 1, which only the checkpoint can tell.
    let order = Param::initialized(ParamId::new(), Tensor::from_ints([1, 0], &device));
    let model = Model { first: layer(3, 4), norm, second: layer(4, 2), order };
    let scheduler = CosineAnnealingLrSchedulerConfig::new(0.03, 40).init().unwrap();
    let result = SupervisedTraining::new(&arguments[1], loader(2.0), loader(0.3))
        .metric_train_numeric(LossMetric::new())
        .metric_valid_numeric(LossMetric::new())
        .metric_train_numeric(LearningRateMetric::new())
        .with_default_checkpointers()
        .num_epochs(arguments[2].parse().unwrap())
        .checkpoint(arguments[3].parse().unwrap())
        .launch(Learner::new(model, AdamConfig::new().init(), scheduler));
    assert!(result.error.is_none(), "{:?}", result.error);
}
