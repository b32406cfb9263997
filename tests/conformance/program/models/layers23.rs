//! What 0.23 added: tuple structs, boxes, numbers in enums, a feed-forward's activation, and pools.

use super::Model;
use crate::{prelude::*, report::output};
use burn::nn::activation::ActivationConfig;

#[derive(Module, Debug)]
pub struct Pair(pub Linear, usize, #[module(skip)] Vec<String>, Linear);

#[derive(Module, Debug)]
pub enum Scale {
    Fixed(f32),
    Learned(Linear),
}

#[derive(Module, Debug)]
pub struct Layers23 {
    pair: Pair,
    boxed: Box<Linear>,
    fixed: Scale,
    learned: Scale,
    prelu: PositionWiseFeedForward,
    swiglu: PositionWiseFeedForward,
    gelu: PositionWiseFeedForward,
    average: AvgPool3d,
    largest: MaxPool3d,
    line: LpPool1d,
    plane: LpPool2d,
}

impl Model for Layers23 {
    fn init() -> Self {
        let feed_forward = |activation| {
            PositionWiseFeedForwardConfig::new(3, 2).with_activation(activation).init(&device())
        };
        Self {
            pair: Pair(linear(3, 2), 7, vec!["never stored".into()], linear(2, 3)),
            boxed: Box::new(linear(3, 2)),
            fixed: Scale::Fixed(0.5),
            learned: Scale::Learned(linear(3, 1)),
            prelu: feed_forward(ActivationConfig::PRelu(PReluConfig::new())),
            swiglu: feed_forward(ActivationConfig::SwiGlu(SwiGluConfig::new(2, 2))),
            gelu: feed_forward(ActivationConfig::Gelu),
            average: AvgPool3dConfig::new([2, 2, 2]).init(),
            largest: MaxPool3dConfig::new([2, 2, 2]).init(),
            line: LpPool1dConfig::new(2).init(),
            plane: LpPool2dConfig::new([2, 2]).init(),
        }
    }

    fn outputs(&self) -> Value {
        json!({
            "pair": output(self.pair.3.forward(self.pair.0.forward(input([2, 3])))),
            "boxed": output(self.boxed.forward(input([2, 3]))),
            "prelu": output(self.prelu.forward(input([1, 4, 3]))),
            "swiglu": output(self.swiglu.forward(input([1, 4, 3]))),
        })
    }
}
