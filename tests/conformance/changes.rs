// What each of Burn's modules does where its behaviour changed. The including program supplies
// `Float`, a tensor that records gradients, and `Device`.

use burn::nn::attention::{MhaInput, MultiHeadAttentionConfig};
use burn::nn::conv::{Conv1dConfig, DeformConv2dConfig};
use burn::nn::pool::{AvgPool1dConfig, MaxPool1dConfig};
use burn::nn::{LstmConfig, PaddingConfig1d};
use serde_json::{json, Value};

fn values<const D: usize>(tensor: Float<D>) -> Vec<f32> {
    tensor.into_data().iter::<f32>().collect()
}

fn ramp(device: &Device) -> Float<3> {
    Float::<3>::from_floats([[[1.0, 2.0, 3.0, 4.0], [-1.0, 0.5, 0.0, 2.0]]], device)
}

fn coupled_lstm() -> LstmConfig {
    LstmConfig::new(4, 3, true).with_input_forget(true)
}

fn behaviour(device: &Device) -> Value {
    let same = Conv1dConfig::new(2, 1, 3).with_stride(2).with_padding(PaddingConfig1d::Same);
    let uneven = AvgPool1dConfig::new(2).with_stride(1).with_padding(PaddingConfig1d::Same);
    let uneven = uneven.with_count_include_pad(false).init();
    let attention = MultiHeadAttentionConfig::new(4, 1).with_dropout(0.5).init(device);
    let sequence = Float::<3>::ones([1, 16, 4], device);
    let weights = attention.forward(MhaInput::self_attn(sequence)).weights;
    let deform: Deform = DeformConv2dConfig::new([2, 2], [1, 1]).with_offset_groups(2).init(device);
    let dilated = MaxPool1dConfig::new(2).with_stride(1).with_dilation(2);
    let dilated = dilated.with_padding(PaddingConfig1d::Same).init();
    let all_masked = Float::<2>::ones([1, 2], device).greater_elem(0);
    let masked = MhaInput::self_attn(ramp(device)).mask_pad(all_masked);
    let masked = MultiHeadAttentionConfig::new(4, 1).with_dropout(0.0).init(device).forward(masked);
    json!({
        "dilated_length": dilated.forward(ramp(device)).dims()[2],
        "masked_weights": values(masked.weights),
        "pooled": values(MaxPool1dConfig::new(2).init().forward(ramp(device))),
        "same_length": same.init(device).forward(ramp(device)).dims()[2],
        "uneven_average": values(uneven.forward(ramp(device)))[3],
        "attention_sums": values(weights.sum_dim(3)),
        "offset_groups": deform.offset_groups,
    })
}
