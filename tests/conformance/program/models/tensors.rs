//! Any number of matrices, of any shape and element type.

use crate::prelude::*;

#[derive(Module, Debug)]
pub struct Tensors<B: Backend> {
    pub floats: Vec<Param<Tensor<B, 2>>>,
    pub ints: Vec<Param<Tensor<B, 2, Int>>>,
    pub bools: Vec<Param<Tensor<B, 2, Bool>>>,
}
