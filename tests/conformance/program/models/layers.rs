//! Each built-in module of 0.13 that holds parameters, and two that only seem to.

use super::Model;
use crate::{prelude::*, report::output};

#[derive(Module, Debug)]
pub struct Layers<B: Backend> {
    linear: Linear<B>,
    embedding: Embedding<B>,
    prelu: PRelu<B>,
    swiglu: SwiGlu<B>,
    conv1d: Conv1d<B>,
    conv2d: Conv2d<B>,
    up1d: ConvTranspose1d<B>,
    up2d: ConvTranspose2d<B>,
    batch: BatchNorm<B>,
    layer: LayerNorm<B>,
    group: GroupNorm<B>,
    instance: InstanceNorm<B>,
    rms: RmsNorm<B>,
    lstm: Lstm<B>,
    gru: Gru<B>,
    attention: MultiHeadAttention<B>,
    encoder: TransformerEncoder<B>,
    decoder: TransformerDecoder<B>,
    positions: PositionalEncoding<B>,
    rotary: RotaryEncoding<B>,
}

impl Model for Layers<B> {
    fn init() -> Self {
        let device = &device();
        Self {
            linear: linear(4, 3),
            embedding: EmbeddingConfig::new(5, 4).init(device),
            prelu: PReluConfig::new().with_num_parameters(4).init(device),
            swiglu: SwiGluConfig::new(4, 2).init(device),
            conv1d: Conv1dConfig::new(4, 2, 3).init(device),
            conv2d: Conv2dConfig::new([4, 2], [1, 2]).with_bias(false).init(device),
            up1d: ConvTranspose1dConfig::new([4, 2], 2).init(device),
            up2d: ConvTranspose2dConfig::new([4, 2], [2, 1]).init(device),
            batch: BatchNormConfig::new(4).init(device),
            layer: LayerNormConfig::new(4).init(device),
            group: GroupNormConfig::new(2, 4).init(device),
            instance: InstanceNormConfig::new(4).init(device),
            rms: RmsNormConfig::new(4).init(device),
            lstm: LstmConfig::new(4, 2, true).init(device),
            gru: GruConfig::new(4, 2, true).init(device),
            attention: MultiHeadAttentionConfig::new(4, 2).init(device),
            encoder: TransformerEncoderConfig::new(4, 3, 2, 1).init(device),
            decoder: TransformerDecoderConfig::new(4, 3, 2, 1).init(device),
            positions: PositionalEncodingConfig::new(4).with_max_sequence_size(4).init(device),
            rotary: RotaryEncodingConfig::new(4, 4).init(device),
        }
    }

    #[cfg(feature = "v22")]
    fn batch_norm(&mut self) -> Option<&mut BatchNorm<B>> {
        Some(&mut self.batch)
    }

    fn outputs(&self) -> Value {
        let (line, image) = (|| input([1, 4, 4]), || input([1, 4, 2, 3]));
        let lstm = self.lstm.forward(line(), None);
        #[cfg(feature = "v14")]
        let lstm = lstm.0;
        #[cfg(not(feature = "v14"))]
        let lstm = lstm.1;
        json!({
            "linear": output(self.linear.forward(line())),
            "embedding": output(self.embedding.forward(integers(&[4, 0, 2], [1, 3]))),
            "prelu": output(self.prelu.forward(line())),
            "swiglu": output(self.swiglu.forward(line())),
            "conv1d": output(self.conv1d.forward(line())),
            "conv2d": output(self.conv2d.forward(image())),
            "up1d": output(self.up1d.forward(line())),
            "up2d": output(self.up2d.forward(image())),
            "batch": output(self.batch.forward(image())),
            "layer": output(self.layer.forward(line())),
            "group": output(self.group.forward(line())),
            "instance": output(self.instance.forward(line())),
            "rms": output(self.rms.forward(line())),
            "lstm": output(lstm),
            "gru": output(self.gru.forward(line(), None)),
            "attention": output(self.attention.forward(MhaInput::self_attn(line())).context),
            "encoder": output(self.encoder.forward(TransformerEncoderInput::new(line()))),
            "decoder": output(self.decoder.forward(TransformerDecoderInput::new(line(), line()))),
        })
    }
}
