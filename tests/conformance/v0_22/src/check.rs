use burn::store::{bridge, burn_pack, ModuleStore, SafetensorsStore};
use burn::tensor::{Tensor, TensorData};
use std::{cell::RefCell, process::Command};

thread_local!(static LAYERS: RefCell<Vec<burn_pack::Tensor>> = RefCell::default());

/// Reads one of the trace's tensors, such as "input".
pub fn traced(name: &str) -> TensorData {
    let mut trace = SafetensorsStore::from_file("trace.safetensors");
    bridge::to_data(trace.get_tensor(name).unwrap().expect(name)).unwrap()
}

/// Keeps a layer's output under PyTorch's path for that layer, and passes it on.
pub fn note<const D: usize>(path: &str, x: Tensor<D>) -> Tensor<D> {
    LAYERS.with_borrow_mut(|all| all.push(bridge::from_data(x.to_data(), path.into(), None)));
    x
}

/// Saves the model's output with the layers, and panics unless they agree with the trace.
pub fn finish<const D: usize>(output: Tensor<D>) {
    note("output", output);
    burn_pack::Writer::new(LAYERS.take()).overwrite(true).write_to_file("outputs.bpk").unwrap();
    let diff = ["diff", "trace.safetensors", "outputs.bpk"];
    assert!(Command::new("burnstore").args(diff).status().unwrap().success());
}
