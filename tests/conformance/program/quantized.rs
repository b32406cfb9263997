//! Matrices under each scheme that this release's CPU backend can make.

use crate::models::{tensors::Tensors, Model};
use crate::tensors::{entries, save};
use crate::{prelude::*, report::output};
use burn::tensor::quantization::*;

pub fn dequantize(data: TensorData) -> TensorData {
    #[cfg(feature = "v23")]
    if data.shape().len() == 3 {
        return Tensor::<B, 3>::from_data(data, &device()).dequantize().into_data();
    }
    Tensor::<B, 2>::from_data(data, &device()).dequantize().into_data()
}

#[cfg(not(feature = "v19"))]
fn per_tensor(shape: [usize; 2]) -> Vec<Tensor<B, 2>> {
    let quantize = |scheme: QuantizationScheme| {
        let tensor: Tensor<B, 2> = input(shape) + 0.5;
        let range = MinMaxCalibration {}.compute_range(&tensor);
        tensor.quantize(&scheme, scheme.compute_q_params(range))
    };
    vec![
        quantize(QuantizationScheme::PerTensorSymmetric(QuantizationType::QInt8)),
        quantize(QuantizationScheme::PerTensorAffine(QuantizationType::QInt8)),
    ]
}

#[cfg(feature = "v19")]
fn native(value: QuantValue) -> QuantScheme {
    QuantScheme::default().with_value(value).with_store(QuantStore::Native)
}

#[cfg(feature = "v19")]
fn per_tensor(shape: [usize; 2]) -> Vec<Tensor<B, 2>> {
    vec![
        input(shape).quantize_dynamic(&native(QuantValue::Q8S)),
        input(shape).quantize_dynamic(&native(QuantValue::Q8F)),
    ]
}

#[cfg(all(feature = "v19", not(feature = "v22")))]
fn in_blocks(scheme: QuantScheme, block: &[u8]) -> QuantScheme {
    scheme.with_level(QuantLevel::block(block))
}

#[cfg(feature = "v22")]
fn in_blocks(scheme: QuantScheme, block: &[u8]) -> QuantScheme {
    scheme.per_block(block, ScaleDtype::F32)
}

/// Values in words, as GPU backends store them. Any bits are valid values.
#[cfg(feature = "v19")]
fn packed() -> Vec<TensorData> {
    let mut tensors = vec![];
    for (value, bits) in [(QuantValue::Q8F, 8), (QuantValue::Q4F, 4), (QuantValue::Q2F, 2)] {
        let scheme = QuantScheme::default().with_value(value);
        for (scheme, scales) in [(scheme, 1), (in_blocks(scheme, &[16]), 4)] {
            let mut bytes: Vec<u8> = (0..8 * bits).map(|index| scramble(index) as u8).collect();
            bytes.extend(noise(bits, scales).iter().flat_map(|scale| scale.abs().to_le_bytes()));
            tensors.push(TensorData::from_bytes_vec(bytes, [2, 32], DType::QFloat(scheme)));
        }
    }
    tensors
}

/// Narrow values and scales, tiles, and a scale above those of the blocks.
#[cfg(feature = "v22")]
fn newer_schemes() -> Vec<TensorData> {
    use {QuantValue::*, ScaleDtype::*};
    let mut schemes = vec![
        native(Q8S).per_block([2, 4], F32),
        native(Q8S).per_block([4, 1], F16),
        native(Q4S).per_block([4], UE4M3).per_tensor(F32),
    ];
    for value in [Q4F, Q4S, Q2F, Q2S] {
        schemes.extend([native(value), native(value).per_block([4], F32)]);
    }
    for scale in [F16, BF16, UE8M0, UE4M3] {
        schemes.extend([native(Q8S).per_tensor(scale), native(Q8S).per_block([8], scale)]);
    }
    schemes.iter().map(|scheme| input([4, 8]).quantize_dynamic(scheme).into_data()).collect()
}

/// Rows that end inside a word, packing along each axis, and values that are small floats.
#[cfg(feature = "v23")]
fn packings() -> Vec<TensorData> {
    use {QuantStore::*, QuantValue::*, ScaleDtype::*};
    let stored = |value, store| QuantScheme::default().with_value(value).with_store(store);
    let mut schemes = vec![stored(E2M1, PackedNative(0)), stored(E2M1, PackedNative(1))];
    for value in [E4M3, E5M2, E2M1] {
        schemes.extend([native(value), native(value).per_block([5], F16)]);
    }
    for value in [Q8S, Q4F, Q2S, E4M3, E2M1] {
        schemes.extend([stored(value, PackedU32(0)), stored(value, PackedU32(1))]);
    }
    for axis in [0, 1] {
        let scheme = stored(Q4S, PackedU32(axis));
        schemes.push(scheme.per_block([2, 5], F32));
        schemes.push(scheme.per_block([5], UE4M3).per_tensor(F32));
    }
    let mut tensors: Vec<_> =
        schemes.iter().map(|scheme| input([6, 10]).quantize_dynamic(scheme).into_data()).collect();
    for axis in [0, 1, 2] {
        let scheme = stored(Q4S, PackedU32(axis)).per_block([3, 1, 2], F32);
        tensors.push(input([6, 3, 4]).quantize_dynamic(&scheme).into_data());
    }
    tensors
}

fn matrices() -> Vec<Tensor<B, 2>> {
    #[allow(unused_mut)]
    let mut tensors = per_tensor([4, 8]);
    #[cfg(feature = "v19")]
    for block in [&[4][..], &[2, 8]] {
        tensors.push(input([4, 8]).quantize_dynamic(&in_blocks(native(QuantValue::Q8S), block)));
    }
    tensors
}

fn holding(tensors: impl Iterator<Item = Tensor<B, 2>>) -> Tensors<B> {
    Tensors { floats: tensors.map(param).collect(), ints: vec![], bools: vec![] }
}

impl Model for Tensors<B> {
    fn init() -> Self {
        holding(matrices().iter().map(|_| Tensor::zeros([4, 8], &device())))
    }

    fn trained() -> Self {
        holding(matrices().into_iter())
    }

    fn outputs(&self) -> Value {
        let floats = self.floats.iter().map(|each| output(each.val().dequantize()));
        floats.enumerate().map(|(index, each)| (format!("floats.{index}"), each)).collect()
    }
}

pub fn write(folder: &Path) {
    // Nine values fill no whole number of words, and releases differ in how they pad them.
    let ragged = per_tensor([3, 3]).iter().map(Tensor::to_data).collect();
    save(folder, "ragged", &entries(vec![("floats", ragged)]));
    #[cfg(feature = "v19")]
    save(folder, "packed", &entries(vec![("floats", packed())]));
    #[cfg(feature = "v22")]
    save(folder, "schemes", &entries(vec![("floats", newer_schemes())]));
    #[cfg(feature = "v23")]
    save(folder, "packings", &entries(vec![("floats", packings())]));
}
