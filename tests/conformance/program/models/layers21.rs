//! What 0.21 added: three recurrent modules, and skipped fields.

use super::Model;
use crate::{prelude::*, report::output};

#[derive(Module, Debug)]
pub struct Layers21<B: Backend> {
    rnn: Rnn<B>,
    #[module(skip)]
    notes: Vec<String>,
    birnn: BiRnn<B>,
    bigru: BiGru<B>,
}

impl Model for Layers21<B> {
    fn init() -> Self {
        let device = &device();
        Self {
            rnn: RnnConfig::new(3, 2, true).init(device),
            notes: vec!["never stored".into()],
            birnn: BiRnnConfig::new(3, 2, false).init(device),
            bigru: BiGruConfig::new(3, 2, false).init(device),
        }
    }

    fn outputs(&self) -> Value {
        json!({
            "rnn": output(self.rnn.forward(input([1, 2, 3]), None).0),
            "birnn": output(self.birnn.forward(input([1, 2, 3]), None).0),
            "bigru": output(self.bigru.forward(input([1, 2, 3]), None).0),
        })
    }
}
