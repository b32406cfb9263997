//! The model that the optimizers train.

use crate::prelude::*;

#[derive(Module, Debug)]
pub struct Mlp<B: Backend> {
    pub hidden: Linear<B>,
    pub output: Linear<B>,
}

impl Mlp<B> {
    /// Muon takes matrices only, so it gets no bias.
    pub fn trained(bias: bool) -> Self {
        let layer = |sizes: [usize; 2], bias| {
            LinearConfig::new(sizes[0], sizes[1]).with_bias(bias).init(&device())
        };
        let model = Self { hidden: layer([3, 4], bias), output: layer([4, 2], false) };
        crate::seed::with_ids(crate::seed::with_values(model))
    }
}
