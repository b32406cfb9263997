// What the training programs of the releases with records share: the model and its steps.

use burn::backend::{Autodiff, NdArray};
use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{GradientsParams, Optimizer};
use burn::tensor::{backend::Backend, Tensor};

pub type B = Autodiff<NdArray<f32>>;
pub const STEPS: usize = 12;
pub const SAVED_AT: usize = 5;

#[derive(Module, Debug)]
pub struct Model<B: Backend> {
    pub first: Linear<B>,
    pub second: Linear<B>,
}

pub fn model(bias: bool) -> Model<B> {
    let layer = |inputs, outputs| {
        LinearConfig::new(inputs, outputs).with_bias(bias).init(&Default::default())
    };
    Model { first: layer(3, 4), second: layer(4, 2) }
}

fn wave<const N: usize>(step: usize, pitch: f32) -> Tensor<B, 2> {
    let values: [f32; N] = std::array::from_fn(|i| ((step * N + i) as f32 * pitch).sin());
    Tensor::<B, 1>::from_floats(values, &Default::default()).reshape([4, N / 4])
}

pub fn train<O: Optimizer<Model<B>, B>>(
    mut model: Model<B>,
    optimizer: &mut O,
    first_step: usize,
    rates: &[f64],
) -> Model<B> {
    for (step, rate) in (first_step..).zip(rates) {
        let hidden = model.first.forward(wave::<12>(step, 0.7)).tanh();
        let error = model.second.forward(hidden) - wave::<8>(step, 1.3);
        let gradients = (error.clone() * error).mean().backward();
        let gradients = GradientsParams::from_grads(gradients, &model);
        model = optimizer.step(*rate, model, gradients);
    }
    model
}
