//! The built-in enums of 0.19, and a Linear that is stored transposed.

use super::Model;
use crate::{prelude::*, report::output};
use burn::nn::{activation::*, norm::*};

#[derive(Module, Debug)]
pub struct Layers19<B: Backend> {
    activations: Vec<Activation<B>>,
    norms: Vec<Normalization<B>>,
    column: Linear<B>,
}

impl Model for Layers19<B> {
    fn init() -> Self {
        let device = &device();
        Self {
            activations: [
                ActivationConfig::PRelu(PReluConfig::new()),
                ActivationConfig::Tanh,
                ActivationConfig::SwiGlu(SwiGluConfig::new(4, 4)),
            ]
            .map(|config| config.init(device))
            .into(),
            norms: [
                NormalizationConfig::Batch(BatchNormConfig::new(4)),
                NormalizationConfig::Group(GroupNormConfig::new(2, 4)),
                NormalizationConfig::Instance(InstanceNormConfig::new(4)),
                NormalizationConfig::Layer(LayerNormConfig::new(4)),
                NormalizationConfig::Rms(RmsNormConfig::new(4)),
            ]
            .map(|config| config.init(device))
            .into(),
            column: LinearConfig::new(4, 3).with_layout(LinearLayout::Col).init(device),
        }
    }

    #[cfg(feature = "v22")]
    fn batch_norm(&mut self) -> Option<&mut BatchNorm<B>> {
        let Normalization::Batch(norm) = &mut self.norms[0] else { return None };
        Some(norm)
    }

    fn outputs(&self) -> Value {
        let activated = self.activations.iter().fold(input([1, 4, 4]), |x, each| each.forward(x));
        let normed = self.norms.iter().fold(input([1, 4, 4]), |x, each| each.forward(x));
        json!({
            "activations": output(activated),
            "norms": output(normed),
            "column": output(self.column.forward(input([2, 4]))),
        })
    }
}
