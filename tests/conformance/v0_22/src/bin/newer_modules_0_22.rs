//! `newer_modules IN.bpk OUT.bpk` strictly loads a model of what Burn 0.22 added, and saves it again.

use burn::module::Module;
use burn::nn::activation::{Activation, ActivationConfig, SiLU};
use burn::nn::attention::{MultiHeadAttention, MultiHeadAttentionConfig};
use burn::nn::norm::{Normalization, NormalizationConfig};
use burn::nn::{Lstm, LstmConfig};
use burn::store::{BurnpackStore, ModuleSnapshot};

#[derive(Module, Debug)]
struct Newer {
    act: Activation,
    norm: Normalization,
    silu: SiLU,
    lstm: Lstm,
    mha: MultiHeadAttention,
}

fn main() {
    let paths: Vec<String> = std::env::args().skip(1).collect();
    let device = Default::default();
    let attention = MultiHeadAttentionConfig::new(2, 1).with_key_bias(false);
    let mut model = Newer {
        act: ActivationConfig::Identity.init(&device),
        norm: NormalizationConfig::Identity.init(&device),
        silu: SiLU,
        lstm: LstmConfig::new(1, 1, false).with_input_forget(true).init(&device),
        mha: attention.with_output_bias(false).init(&device),
    };
    let loaded = model.load_from(&mut BurnpackStore::from_file(&paths[0])).unwrap();
    assert!(loaded.unused.is_empty(), "{:?}", loaded.unused);
    model.save_into(&mut BurnpackStore::from_file(&paths[1])).unwrap();
}
