//! What came with 0.14: three built-in modules, and generic modules as fields.

use super::Model;
use crate::{prelude::*, report::output};

#[derive(Module, Debug)]
pub struct Layers14<B: Backend> {
    conv3d: Conv3d<B>,
    up3d: ConvTranspose3d<B>,
    bilstm: BiLstm<B>,
    gated: Gated<B, Linear<B>>,
}

#[derive(Module, Debug)]
pub struct Gated<B: Backend, M> {
    inner: M,
    gate: Param<Tensor<B, 1>>,
}

impl Model for Layers14<B> {
    fn init() -> Self {
        let device = &device();
        Self {
            conv3d: Conv3dConfig::new([2, 3], [1, 2, 1]).init(device),
            up3d: ConvTranspose3dConfig::new([2, 3], [2, 1, 1]).init(device),
            bilstm: BiLstmConfig::new(3, 2, false).init(device),
            gated: Gated { inner: linear(2, 3), gate: param(input([3])) },
        }
    }

    fn outputs(&self) -> Value {
        json!({
            "conv3d": output(self.conv3d.forward(input([1, 2, 2, 2, 2]))),
            "up3d": output(self.up3d.forward(input([1, 2, 2, 2, 2]))),
            "bilstm": output(self.bilstm.forward(input([1, 2, 3]), None).0),
            "gated": output(self.gated.inner.forward(input([1, 2])) * self.gated.gate.val().unsqueeze()),
        })
    }
}
