//! A model to a file, so that a file can serve as its `--schema`. `layersNN` needs Burn 0.NN.

pub mod awkward;
pub mod convnet;
pub mod layers;
#[cfg(feature = "v14")]
pub mod layers14;
#[cfg(feature = "v16")]
pub mod layers16;
#[cfg(feature = "v19")]
pub mod layers19;
#[cfg(feature = "v20")]
pub mod layers20;
#[cfg(feature = "v21")]
pub mod layers21;
#[cfg(feature = "v23")]
pub mod layers23;
pub mod mixed;
pub mod mlp;
pub mod specials;
#[cfg(feature = "v14")]
pub mod tensors;

use crate::prelude::*;

pub trait Model: Module<B> {
    /// The model to load into. It shares no stored value and no id with the trained one.
    fn init() -> Self;

    fn trained() -> Self {
        crate::seed::with_values(Self::init())
    }

    /// No mapper can give an id to its running state, and 0.22 has no record that does.
    #[cfg(feature = "v22")]
    fn batch_norm(&mut self) -> Option<&mut BatchNorm<B>> {
        None
    }

    /// Forward passes on fixed inputs, by name.
    fn outputs(&self) -> Value;
}
