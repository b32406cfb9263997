//! Times one load or one save of a burnpack by Burn 0.22 on `Flex`, and prints the seconds.
//!
//! `speed_0_22 bpk full load|save FILE WEIGHTS.bpk`, with the arguments of `speed_0_21`.
//! Unlike 0.21, this release follows a save with an `fsync`.

use burn::module::{Module, Param, ParamId};
use burn::store::{BurnpackStore, ModuleSnapshot, ModuleStore};
use burn::tensor::{Device, Shape, Tensor};
use std::{hint::black_box, time::Instant};

#[derive(Module, Debug)]
struct Weights {
    matrices: Vec<Param<Tensor<2>>>,
    vectors: Vec<Param<Tensor<1>>>,
}

/// Lazy, as the parameters of Burn's own modules are, so that a load pays for no initial values.
fn blank<const D: usize>(store: &mut BurnpackStore, field: &str) -> Vec<Param<Tensor<D>>> {
    let tensors = store.get_all_tensors().unwrap();
    let found = (0..).map_while(|index| tensors.get(&format!("{field}.{index}")));
    let lazy = |shape: Shape| {
        let declared = shape.clone();
        let init = move |device: &Device, _| Tensor::zeros(shape, device);
        Param::uninitialized(ParamId::new(), init, Device::flex(), false, declared)
    };
    found.map(|tensor| lazy(tensor.shape.clone())).collect()
}

/// A loaded tensor stays in its file until it is first used, and using one row reads all of it.
fn load(model: &mut Weights, store: &mut BurnpackStore) {
    fn use_each<const D: usize>(params: &[Param<Tensor<D>>]) {
        for param in params {
            black_box(param.val().narrow(0, 0, 1).into_data());
        }
    }
    model.load_from(store).unwrap();
    use_each(&model.matrices);
    use_each(&model.vectors);
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let ["bpk", "full", verb @ ("load" | "save"), path, weights] = arguments[..] else {
        panic!("usage: speed_0_22 bpk full load|save FILE WEIGHTS.bpk");
    };
    let mut given = BurnpackStore::from_file(weights);
    let mut model =
        Weights { matrices: blank(&mut given, "matrices"), vectors: blank(&mut given, "vectors") };
    if verb == "save" {
        load(&mut model, &mut given);
    }
    let start = Instant::now();
    let mut store = BurnpackStore::from_file(path).overwrite(true);
    if verb == "save" {
        model.save_into(&mut store).unwrap();
    } else {
        load(&mut model, &mut store);
    }
    let seconds = start.elapsed().as_secs_f64();
    assert!(model.matrices.iter().all(Param::is_initialized));
    println!("{seconds}");
}
