//! `changes FILE [cast]` prints how the modules that changed behave, with the outputs of the Lstm
//! in FILE. `cast` loads it in the module's own type.

use burn::module::Module;
use burn::nn::conv::DeformConv2d as Deform;
use burn::store::ModuleRecord;
use burn::tensor::{Device, Tensor as Float};

include!("../../../changes.rs");

fn main() {
    let device = Device::default().autodiff();
    let mut record = ModuleRecord::load(std::env::args().nth(1).unwrap()).unwrap();
    if std::env::args().nth(2).is_some() {
        record = record.cast_to_module_dtype();
    }
    let lstm = coupled_lstm().init(&device).load_record(record);
    let mut report = behaviour(&device);
    report["lstm"] = json!(values(lstm.forward(ramp(&device), None).0));
    println!("{report}");
}
