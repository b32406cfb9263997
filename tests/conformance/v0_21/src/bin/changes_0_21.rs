//! `changes FILE` prints how the modules that changed behave, and saves an Lstm whose gates are
//! coupled to FILE.

use burn::backend::{ndarray::NdArrayDevice as Device, Autodiff, NdArray};
use burn::module::Module;
use burn::record::DefaultRecorder;

type Float<const D: usize> = burn::tensor::Tensor<Autodiff<NdArray>, D>;
type Deform = burn::nn::conv::DeformConv2d<NdArray>;

include!("../../../changes.rs");

fn main() {
    let device = Device::default();
    let (mut report, lstm) = (behaviour(&device), coupled_lstm().init(&device));
    report["lstm"] = json!(values(lstm.forward(ramp(&device), None).0));
    lstm.save_file(std::env::args().nth(1).unwrap(), &DefaultRecorder::new()).unwrap();
    println!("{report}");
}
