//! What 0.20 added: cross attention, and a LayerNorm with no bias.

use super::Model;
use crate::{prelude::*, report::output};

#[derive(Module, Debug)]
pub struct Layers20<B: Backend> {
    cross: CrossAttention<B>,
    layer: LayerNorm<B>,
}

impl Model for Layers20<B> {
    fn init() -> Self {
        let device = &device();
        Self {
            cross: CrossAttentionConfig::new(4, 3, 2, 1, 2).init(device),
            layer: LayerNormConfig::new(4).with_bias(false).init(device),
        }
    }

    fn outputs(&self) -> Value {
        let x = self.cross.forward(input([1, 2, 4]), input([1, 3, 3]), None);
        json!({"cross": output(self.layer.forward(x))})
    }
}
