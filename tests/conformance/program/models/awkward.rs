//! Names and constants that invite a wrong reading.

use super::Model;
use crate::{prelude::*, report::output};

#[derive(Module, Debug)]
pub struct Awkward<B: Backend> {
    r#type: Linear<B>,
    lookalike: Lookalike<B>,
    sizes: [usize; 2],
    rate: Option<f64>,
    no_rate: Option<f64>,
    label: String,
    empty: Param<Tensor<B, 2>>,
    nothing: Vec<Linear<B>>,
    grid: Vec<Vec<Linear<B>>>,
}

#[derive(Module, Debug)]
pub struct Lookalike<B: Backend> {
    id: Param<Tensor<B, 1>>,
    param: Param<Tensor<B, 1>>,
    value: Param<Tensor<B, 1>>,
    shape: usize,
}

impl Model for Awkward<B> {
    fn init() -> Self {
        // The CPU backend of 0.14 panics on loading an empty tensor.
        let columns = usize::from(cfg!(all(feature = "v14", not(feature = "v16"))));
        let vector = || param(input([2]));
        Self {
            r#type: linear(2, 3),
            lookalike: Lookalike { id: vector(), param: vector(), value: vector(), shape: 2 },
            sizes: [1, 2],
            rate: Some(0.5),
            no_rate: None,
            label: "awkward".into(),
            empty: param(Tensor::zeros([2, columns], &device())),
            nothing: vec![],
            grid: vec![vec![], vec![linear(3, 1)]],
        }
    }

    fn outputs(&self) -> Value {
        let Lookalike { id, param, value, .. } = &self.lookalike;
        let x = (id.val() * param.val() - value.val()).reshape([1, 2]);
        json!({"y": output(self.grid[1][0].forward(self.r#type.forward(x)))})
    }
}
