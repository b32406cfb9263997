//! `learner FOLDER EPOCHS PRECISION` trains from the start with Burn's `Learner`, which leaves its
//! checkpoints and logs in FOLDER. PRECISION is that of the recorder: `half` or `full`.

use burn::backend::{Autodiff, NdArray};
use burn::data::dataloader::{batcher::Batcher, DataLoader, DataLoaderBuilder};
use burn::data::dataset::InMemDataset;
use burn::lr_scheduler::cosine::CosineAnnealingLrSchedulerConfig;
use burn::module::{Param, ParamId};
use burn::nn::{BatchNorm, BatchNormConfig, Linear};
use burn::optim::AdamConfig;
use burn::prelude::*;
use burn::record::{CompactRecorder, DefaultRecorder};
use burn::tensor::backend::AutodiffBackend;
use burn::train::checkpoint::{
    CheckpointingAction, CheckpointingStrategy, ComposedCheckpointingStrategy,
    KeepLastNCheckpoints, MetricCheckpointingStrategy,
};
use burn::train::metric::store::{Aggregate, Direction, EventStoreClient, Split};
use burn::train::metric::{LearningRateMetric, LossMetric};
use burn::train::{
    InferenceStep, Learner, RegressionOutput, SupervisedTraining, TrainOutput, TrainStep,
};
use std::sync::Arc;

#[derive(Module, Debug)]
struct Model<B: Backend> {
    first: Linear<B>,
    norm: BatchNorm<B>,
    second: Linear<B>,
    order: Param<Tensor<B, 1, Int>>,
}

type Batch<B> = (Tensor<B, 2>, Tensor<B, 2>);

impl<B: Backend> InferenceStep for Model<B> {
    type Input = Batch<B>;
    type Output = RegressionOutput<B>;

    fn step(&self, (inputs, targets): Batch<B>) -> RegressionOutput<B> {
        let output = self.second.forward(self.norm.forward(self.first.forward(inputs).tanh()));
        let output = output.select(1, self.order.val());
        RegressionOutput::new((output.clone() - targets.clone()).square().mean(), output, targets)
    }
}

impl<B: AutodiffBackend> TrainStep for Model<B> {
    type Input = Batch<B>;
    type Output = RegressionOutput<B>;

    fn step(&self, batch: Batch<B>) -> TrainOutput<RegressionOutput<B>> {
        let item = InferenceStep::step(self, batch);
        TrainOutput::new(self, item.loss.backward(), item)
    }
}

/// Targets of this level. Training passes through the level of validation, and then leaves it.
struct Level(f32);

impl<B: Backend> Batcher<B, usize, Batch<B>> for Level {
    fn batch(&self, items: Vec<usize>, _: &B::Device) -> Batch<B> {
        (wave([4, 3], items[0], 0.7), wave([4, 2], items[0], 1.3) * 0.1 + self.0)
    }
}

fn wave<B: Backend>(shape: [usize; 2], step: usize, pitch: f32) -> Tensor<B, 2> {
    let count = shape[0] * shape[1];
    let values = (0..count).map(|i| ((step * count + i) as f32 * pitch).sin()).collect();
    Tensor::from_data(TensorData::new::<f32, _>(values, shape), &Default::default())
}

fn loader<B: Backend>(level: f32) -> Arc<dyn DataLoader<B, Batch<B>>> {
    DataLoaderBuilder::new(Level(level)).batch_size(1).build(InMemDataset::new((0..4).collect()))
}

fn layer<B: Backend>(shape: [usize; 2]) -> Linear<B> {
    Linear { weight: Param::from_tensor(wave(shape, 1, 0.9) * 0.3), bias: None }
}

/// Burn's default strategy, once the epoch is logged. 0.21 does not wait for that, so on a busy
/// machine it misses the best epoch.
struct AfterLogging(String, ComposedCheckpointingStrategy);

impl AfterLogging {
    fn new(folder: &str) -> Self {
        let loss = LossMetric::<NdArray>::new();
        let best = MetricCheckpointingStrategy::new(
            &loss,
            Aggregate::Mean,
            Direction::Lowest,
            Split::Valid,
        );
        let last = ComposedCheckpointingStrategy::builder().add(KeepLastNCheckpoints::new(2));
        Self(folder.into(), last.add(best).build())
    }
}

impl CheckpointingStrategy for AfterLogging {
    fn checkpointing(
        &mut self,
        epoch: usize,
        store: &EventStoreClient,
    ) -> Vec<CheckpointingAction> {
        let log = format!("{}/valid/epoch-{epoch}/Loss.log", self.0);
        let started = std::time::Instant::now();
        while std::fs::read_to_string(&log).unwrap_or_default().matches('\n').count() < 4 {
            assert!(started.elapsed().as_secs() < 60, "{log} is not complete");
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        self.1.checkpointing(epoch, store)
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let norm = BatchNormConfig::new(4).init(&Default::default());
    let order = Param::initialized(ParamId::new(), Tensor::arange(0..2, &Default::default()));
    let (first, second) = (layer([3, 4]), layer([4, 2]));
    let model = Model::<Autodiff<NdArray>> { first, norm, second, order };
    let training = SupervisedTraining::new(&arguments[1], loader(2.0), loader(0.3))
        .metric_train_numeric(LossMetric::new())
        .metric_valid_numeric(LossMetric::new())
        .metric_train_numeric(LearningRateMetric::new())
        .with_checkpointing_strategy(AfterLogging::new(&arguments[1]))
        .num_epochs(arguments[2].parse().unwrap());
    let training = match arguments[3].as_str() {
        "half" => training.with_file_checkpointer(CompactRecorder::new()),
        _ => training.with_file_checkpointer(DefaultRecorder::new()),
    };
    let scheduler = CosineAnnealingLrSchedulerConfig::new(0.03, 40).init().unwrap();
    training.launch(Learner::new(model, AdamConfig::new().init(), scheduler));
}
