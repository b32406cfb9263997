//! The kinds of field that every release takes, in a model small enough for every recorder.

use super::Model;
use crate::{prelude::*, report::output};

#[derive(Module, Debug)]
pub struct Mixed<B: Backend> {
    stem: Stem<B>,
    width: usize,
    scaled: Scaled<B>,
    stack: Vec<Linear<B>>,
    pair: (Linear<B>, LayerNorm<B>),
    present: Option<Linear<B>>,
    absent: Option<Linear<B>>,
    heads: Vec<Head<B>>,
    dropout: Dropout,
    table: Tensor<B, 1>,
    counts: Param<Tensor<B, 1, Int>>,
    mask: Param<Tensor<B, 2, Bool>>,
}

#[derive(Module, Debug)]
pub struct Stem<B: Backend> {
    conv: Conv2d<B>,
    norm: BatchNorm<B>,
    activation: Relu,
}

#[derive(Module, Debug)]
pub struct Scaled<B: Backend> {
    inner: Linear<B>,
    scale: Param<Tensor<B, 1>>,
}

#[derive(Module, Debug)]
pub enum Head<B: Backend> {
    Dense(Linear<B>),
    Normed(LayerNorm<B>),
}

impl Model for Mixed<B> {
    fn init() -> Self {
        let device = &device();
        let norm = || LayerNormConfig::new(3).init(device);
        Self {
            stem: Stem {
                conv: Conv2dConfig::new([1, 2], [2, 3]).init(device),
                norm: BatchNormConfig::new(2).init(device),
                activation: Relu::new(),
            },
            width: 4,
            scaled: Scaled { inner: linear(4, 3), scale: param(Tensor::ones([3], device)) },
            stack: vec![linear(3, 2), LinearConfig::new(2, 3).with_bias(false).init(device)],
            pair: (linear(3, 3), norm()),
            present: Some(linear(3, 3)),
            absent: None,
            heads: vec![Head::Normed(norm()), Head::Dense(linear(3, 2))],
            dropout: DropoutConfig::new(0.5).init(),
            table: input([2]),
            counts: param(integers(&[0; 6], [6])),
            mask: param(integers(&[0; 6], [2, 3]).equal_elem(1)),
        }
    }

    fn trained() -> Self {
        Self {
            counts: param(integers(&[0, -1, 125, 126, -300, 32767], [6])),
            mask: param(integers(&[1, 0, 0, 0, 0, 1], [2, 3]).equal_elem(1)),
            ..crate::seed::with_values(Self::init())
        }
    }

    #[cfg(feature = "v22")]
    fn batch_norm(&mut self) -> Option<&mut BatchNorm<B>> {
        Some(&mut self.stem.norm)
    }

    fn outputs(&self) -> Value {
        let x = self.stem.norm.forward(self.stem.conv.forward(input([2, 1, 3, 3])));
        let x = self.stem.activation.forward(x).reshape([2, self.width]);
        let mut x = self.scaled.inner.forward(x) * self.scaled.scale.val().unsqueeze();
        for layer in self.stack.iter().chain(&self.present) {
            x = layer.forward(x);
        }
        x = self.pair.1.forward(self.pair.0.forward(x)).mask_fill(self.mask.val(), 0.25);
        for head in &self.heads {
            x = match head {
                Head::Dense(layer) => layer.forward(x),
                Head::Normed(layer) => layer.forward(x),
            };
        }
        json!({"logits": output(x)})
    }
}
