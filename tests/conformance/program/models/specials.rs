//! Floats at the edges: of their types, of rounding, and of how JSON spells them.

use super::Model;
use crate::prelude::*;

#[derive(Module, Debug)]
pub struct Specials<B: Backend> {
    finite: Param<Tensor<B, 1>>,
    unbounded: Param<Tensor<B, 1>>,
}

const FINITE: [f32; 24] = [
    0.0,
    -0.0,
    1.0,
    0.1,
    65504.0,
    65519.0,
    65520.0,
    -1e5,
    1e12,
    1e13,
    1e16,
    1e20,
    1e-4,
    1e-5,
    1e-6,
    1e-7,
    2.9802322e-8,
    1e-45,
    1.0004883,
    1.0014648,
    123456.79,
    16777216.0,
    f32::MAX,
    f32::MIN_POSITIVE,
];
const UNBOUNDED: [u32; 5] = [0x7F80_0000, 0xFF80_0000, 0x7FC0_0000, 0xFFC0_0000, 0x7FD5_5555];

impl Model for Specials<B> {
    fn init() -> Self {
        Self { finite: param(input([FINITE.len()])), unbounded: param(input([UNBOUNDED.len()])) }
    }

    fn trained() -> Self {
        Self {
            finite: param(floats(&FINITE, [FINITE.len()])),
            unbounded: param(floats(&UNBOUNDED.map(f32::from_bits), [UNBOUNDED.len()])),
        }
    }

    fn outputs(&self) -> Value {
        json!({})
    }
}
