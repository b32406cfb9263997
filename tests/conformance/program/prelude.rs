//! The names that every file uses, with the same spelling in every release.
#![allow(unused_imports)]

pub use burn::module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId};
pub use burn::nn::{attention::*, conv::*, gru::*, pool::*, transformer::*, *};
pub use burn::tensor::{Bool, Int, Tensor};
pub use serde_json::{json, Value};
pub use std::path::Path;

#[cfg(not(feature = "v22"))]
pub use burn::{record::*, tensor::backend::Backend};
#[cfg(not(feature = "v22"))]
pub type B = burn::backend::NdArray<f32>;
#[cfg(not(feature = "v22"))]
pub type Device = burn::backend::ndarray::NdArrayDevice;
#[cfg(feature = "v22")]
pub use burn::{store as burn_store, tensor::Device};

#[cfg(feature = "v14")]
pub use burn::tensor::{DType, TensorData};
#[cfg(not(feature = "v19"))]
pub type BatchNorm<B> = burn::nn::BatchNorm<B, 2>;
#[cfg(feature = "v19")]
pub use burn_store::{BurnpackStore, ModuleSnapshot, ModuleStore, SafetensorsStore};

pub fn device() -> Device {
    Device::default()
}

/// Values between -1 and 1 that use the whole mantissa, and depend on `seed` alone.
pub fn noise(seed: u64, count: usize) -> Vec<f32> {
    let value = |index| (scramble(seed << 32 | index) >> 11) as f64 / (1u64 << 52) as f64 - 1.0;
    (0..count as u64).map(|index| value(index) as f32).collect()
}

pub fn scramble(number: u64) -> u64 {
    (0..3).fold(number + 1, |x, _| (x ^ x >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

pub fn floats<const D: usize>(values: &[f32], shape: [usize; D]) -> Tensor<B, D> {
    Tensor::<B, 1>::from_floats(values, &device()).reshape(shape)
}

pub fn input<const D: usize>(shape: [usize; D]) -> Tensor<B, D> {
    floats(&noise(9999, shape.iter().product()), shape)
}

pub fn integers<const D: usize>(values: &[i32], shape: [usize; D]) -> Tensor<B, D, Int> {
    Tensor::<B, 1, Int>::from_ints(values, &device()).reshape(shape)
}

pub fn param<T: burn::module::Parameter>(tensor: T) -> Param<T> {
    Param::initialized(ParamId::new(), tensor)
}

pub fn linear(inputs: usize, outputs: usize) -> Linear<B> {
    LinearConfig::new(inputs, outputs).init(&device())
}
