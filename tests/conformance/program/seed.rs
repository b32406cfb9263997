//! Gives a model the same values, and as far as may be the same ids, in every run and release.

use crate::prelude::*;

struct Fill {
    count: u64,
}

impl Fill {
    fn next<const D: usize>(&mut self, old: Tensor<B, D>) -> Tensor<B, D> {
        self.count += 1;
        let shape = old.dims();
        let mut values = noise(self.count, shape.iter().product());
        for value in &mut values {
            // A vector may be a variance, so it stays positive.
            *value = if D == 1 { 0.75 + *value / 2.0 } else { *value / 2.0 };
        }
        if values.is_empty() {
            old
        } else {
            floats(&values, shape)
        }
    }
}

impl ModuleMapper<B> for Fill {
    #[cfg(not(feature = "v16"))]
    fn map_float<const D: usize>(&mut self, _: &ParamId, old: Tensor<B, D>) -> Tensor<B, D> {
        self.next(old)
    }

    #[cfg(all(feature = "v16", not(feature = "v19")))]
    fn map_float<const D: usize>(&mut self, _: ParamId, old: Tensor<B, D>) -> Tensor<B, D> {
        self.next(old)
    }

    #[cfg(feature = "v19")]
    fn map_float<const D: usize>(&mut self, old: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let (id, tensor, mapper) = old.consume();
        Param::from_mapped_value(id, self.next(tensor), mapper)
    }
}

pub fn with_values<M: Module<B>>(model: M) -> M {
    model.map(&mut Fill { count: 0 })
}

/// An id of the form that this release makes.
pub fn id(index: usize) -> ParamId {
    let bits = scramble(index as u64);
    #[cfg(feature = "v16")]
    return ParamId::from(bits);
    #[cfg(all(feature = "v14", not(feature = "v16")))]
    {
        let digit = |place: u64| char::from_digit((bits << 2 >> (45 - 5 * place) & 31) as u32, 32);
        ParamId::from((0..10).filter_map(digit).collect::<String>())
    }
    #[cfg(not(feature = "v14"))]
    ParamId::from(format!("{:08x}-7c1e-4a5d-9b3f-{:012x}", bits >> 32, bits << 16 >> 16))
}

/// Old mappers cannot change an id, so the ids are replaced in a record of the model.
#[cfg(not(feature = "v22"))]
pub fn with_ids<M: Module<B>>(model: M) -> M {
    use crate::report::{id_text, parameters};

    let recorder = BinBytesRecorder::<FullPrecisionSettings>::default();
    let mut bytes = Recorder::<B>::record(&recorder, model.clone().into_record(), ()).unwrap();
    for (index, tensor) in parameters(&model).iter().enumerate() {
        let old = tensor["id"].as_str().unwrap().as_bytes();
        let start = bytes.windows(old.len()).position(|found| found == old).unwrap();
        bytes[start..start + old.len()].copy_from_slice(id_text(&id(index)).as_bytes());
    }
    model.load_record(Recorder::<B>::load(&recorder, bytes, &device()).unwrap())
}

#[cfg(feature = "v22")]
pub fn with_ids<M: Module<B>>(model: M) -> M {
    struct Number(usize);
    macro_rules! number {
        ($method:ident, $tensor:ty) => {
            fn $method<const D: usize>(&mut self, old: Param<$tensor>) -> Param<$tensor> {
                let (_, tensor, mapper) = old.consume();
                self.0 += 1;
                Param::from_mapped_value(id(self.0 - 1), tensor, mapper)
            }
        };
    }
    impl ModuleMapper for Number {
        number!(map_float, Tensor<D>);
        number!(map_int, Tensor<D, Int>);
        number!(map_bool, Tensor<D, Bool>);
    }
    model.map(&mut Number(0))
}

#[cfg(feature = "v22")]
pub fn with_running_ids<M: crate::models::Model>(mut model: M) -> M {
    let tensors = crate::report::parameters(&model);
    if let Some(norm) = model.batch_norm() {
        let beta = tensors.iter().position(|each| each["number"] == norm.beta.id.val()).unwrap();
        for (index, state) in (beta + 1..).zip([&mut norm.running_mean, &mut norm.running_var]) {
            *state = burn::module::RunningState::with_id(id(index), state.value());
        }
    }
    model
}
