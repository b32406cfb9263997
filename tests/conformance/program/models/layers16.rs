//! What came between 0.14 and 0.16: a convolution, and arrays of modules.

use super::Model;
use crate::{prelude::*, report::output};

#[derive(Module, Debug)]
pub struct Layers16<B: Backend> {
    deform: DeformConv2d<B>,
    twins: [Linear<B>; 2],
}

impl Model for Layers16<B> {
    fn init() -> Self {
        let device = &device();
        Self {
            deform: DeformConv2dConfig::new([2, 3], [2, 2]).init(device),
            twins: [linear(2, 3), linear(3, 2)],
        }
    }

    fn outputs(&self) -> Value {
        let y = self.deform.forward(input([1, 2, 3, 3]), input([1, 8, 2, 2]), None);
        json!({"deform": output(self.twins[1].forward(self.twins[0].forward(y)))})
    }
}
