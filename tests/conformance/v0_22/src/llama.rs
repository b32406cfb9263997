//! A block of a Llama, under names and in an order that are not its source's.

use burn::module::Module;
use burn::nn::*;
use burn::tensor::activation::softmax;
use burn::tensor::Tensor;

#[derive(Module, Debug)]
pub struct Mixer {
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub out: Linear,
    pub head: usize,
}

impl Mixer {
    fn forward(&self, x: Tensor<3>, rope: &RotaryEncoding) -> Tensor<3> {
        let [_, length, width] = x.dims();
        let count = width / self.head;
        // Several heads of queries share each head of keys and values.
        let heads = |x: Tensor<3>| {
            let own = x.dims()[2] / self.head;
            let x = x.reshape([length, own, 1, self.head]).repeat_dim(2, count / own);
            x.reshape([1, length, count, self.head]).swap_dims(1, 2)
        };
        let query = rope.forward(heads(self.query.forward(x.clone())));
        let key = rope.forward(heads(self.key.forward(x.clone())));
        let future = Tensor::<2>::full([length, length], -1e9, &x.device()).triu(1).unsqueeze();
        let scores = query.matmul(key.swap_dims(2, 3)) / (self.head as f32).sqrt() + future;
        let mixed = softmax(scores, 3).matmul(heads(self.value.forward(x)));
        self.out.forward(mixed.swap_dims(1, 2).reshape([1, length, width]))
    }
}

#[derive(Module, Debug)]
pub struct Block {
    pub ffn_norm: RmsNorm,
    pub mixer_norm: RmsNorm,
    pub mixer: Mixer,
    pub glu: SwiGlu,
    pub shrink: Linear,
}

impl Block {
    pub fn forward(&self, x: Tensor<3>, rope: &RotaryEncoding) -> Tensor<3> {
        let x = x.clone() + self.mixer.forward(self.mixer_norm.forward(x), rope);
        x.clone() + self.shrink.forward(self.glu.forward(self.ffn_norm.forward(x)))
    }
}
