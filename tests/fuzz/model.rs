// The schema that fuzzed bincode is read with, and a seed for the fuzzer of Rust source.
use burn::module::Param;
use burn::nn::{self, conv::Conv2d as Conv, Linear};
use burn::prelude::*;

const HEADS: usize = 2;
type Table<B, const D: usize> = Param<Tensor<B, D, Int>>;

#[derive(Module, Debug)]
pub struct Model<B: Backend> {
    first: Linear<B>,
    blocks: Vec<Block<B>>,
    heads: [Option<Wrapped<B, nn::PRelu<B>>>; HEADS],
    pair: (Table<B, 1>, Option<Param<Tensor<B, 1, Bool>>>),
    window: [usize; 2],
    /* A constant. */
    r#type: Option<f64>,
}

#[derive(Module, Debug)]
pub enum Block<B: Backend> {
    Conv(Conv<B>),
    Norm(nn::LayerNorm<B>),
    Plain(nn::Dropout),
}

#[derive(Module, Debug)]
pub struct Wrapped<B: Backend, M> {
    inner: M,
    backend: core::marker::PhantomData<B>,
}
