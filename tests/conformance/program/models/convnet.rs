//! The model of `examples/`: a classifier of 28 by 28 images, with made-up weights.

use super::Model;
use crate::{prelude::*, report::output};

#[derive(Module, Debug)]
pub struct ConvNet<B: Backend> {
    conv1: Conv2d<B>,
    norm: BatchNorm<B>,
    conv2: Conv2d<B>,
    pool: AdaptiveAvgPool2d,
    dropout: Dropout,
    fc1: Linear<B>,
    fc2: Linear<B>,
    activation: Relu,
}

impl Model for ConvNet<B> {
    fn init() -> Self {
        let device = &device();
        Self {
            conv1: Conv2dConfig::new([1, 8], [3, 3]).with_stride([2, 2]).init(device),
            norm: BatchNormConfig::new(8).init(device),
            conv2: Conv2dConfig::new([8, 16], [3, 3]).with_stride([2, 2]).init(device),
            pool: AdaptiveAvgPool2dConfig::new([2, 2]).init(),
            dropout: DropoutConfig::new(0.5).init(),
            fc1: linear(64, 32),
            fc2: linear(32, 10),
            activation: Relu::new(),
        }
    }

    fn outputs(&self) -> Value {
        let x = self.norm.forward(self.conv1.forward(input([1, 1, 28, 28])));
        let x = self.pool.forward(self.conv2.forward(self.activation.forward(x)));
        let x = self.fc1.forward(self.dropout.forward(x).reshape([1, 64]));
        json!({"logits": output(self.fc2.forward(self.activation.forward(x)))})
    }
}
