//! Times one load or one save by Burn 0.21 on `Flex`, and prints the seconds. Use `--release`.
//!
//! `speed_0_21 FORMAT full|half load|save FILE WEIGHTS.bpk`
//!
//! The burnpack holds f32 tensors named `matrices.N` and `vectors.N`. It gives the model that is
//! saved, or the shapes of the model that is loaded into. The save is not followed by an `fsync`.

use burn::module::{Module, Param, ParamId};
use burn::record::*;
use burn::tensor::{backend::Backend, Shape, Tensor};
use burn_store::{BurnpackStore, ModuleSnapshot, ModuleStore};
use std::{path::Path, time::Instant};

type Cpu = burn::backend::Flex;

#[derive(Module, Debug)]
struct Weights<B: Backend> {
    matrices: Vec<Param<Tensor<B, 2>>>,
    vectors: Vec<Param<Tensor<B, 1>>>,
}

/// Lazy, as the parameters of Burn's own modules are, so that a load pays for no initial values.
fn blank<const D: usize>(store: &mut BurnpackStore, field: &str) -> Vec<Param<Tensor<Cpu, D>>> {
    let snapshots = store.get_all_snapshots().unwrap();
    let found = (0..).map_while(|index| snapshots.get(&format!("{field}.{index}")));
    let lazy = |shape: Shape| {
        let declared = shape.clone();
        let init = move |device: &_, _| Tensor::zeros(shape.clone(), device);
        Param::uninitialized(ParamId::new(), init, Default::default(), false, declared)
    };
    found.map(|snapshot| lazy(snapshot.shape.clone())).collect()
}

fn with_store(mut model: Weights<Cpu>, saving: bool, path: &Path) -> Weights<Cpu> {
    let mut store = BurnpackStore::from_file(path).overwrite(true);
    if saving {
        model.save_into(&mut store).unwrap();
    } else {
        model.load_from(&mut store).unwrap();
    }
    model
}

fn with<R: FileRecorder<Cpu>>(model: Weights<Cpu>, saving: bool, path: &Path) -> Weights<Cpu> {
    let stem = path.to_str().unwrap().trim_end_matches(".gz");
    if saving {
        model.clone().save_file(stem, &R::default()).unwrap();
        return model;
    }
    model.load_file(stem, &R::default(), &Default::default()).unwrap()
}

type Operation = fn(Weights<Cpu>, bool, &Path) -> Weights<Cpu>;

fn recorder<S: PrecisionSettings>(format: &str) -> Operation {
    match format {
        "mpk" => with::<NamedMpkFileRecorder<S>>,
        "mpk.gz" => with::<NamedMpkGzFileRecorder<S>>,
        "bin" => with::<BinFileRecorder<S>>,
        "bin.gz" => with::<BinGzFileRecorder<S>>,
        "json" => with::<PrettyJsonFileRecorder<S>>,
        "json.gz" => with::<JsonGzFileRecorder<S>>,
        _ => panic!("no recorder writes {format}"),
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [format, precision, verb, path, weights] = &arguments[..] else {
        panic!("usage: speed_0_21 FORMAT full|half load|save FILE WEIGHTS.bpk");
    };
    let operation = match (format.as_str(), precision.as_str()) {
        ("bpk", "full") => with_store,
        (_, "full") => recorder::<FullPrecisionSettings>(format),
        (_, "half") => recorder::<HalfPrecisionSettings>(format),
        _ => panic!("the precision is full or half"),
    };
    let saving = match verb.as_str() {
        "save" => true,
        "load" => false,
        _ => panic!("the verb is load or save"),
    };
    let mut store = BurnpackStore::from_file(weights);
    let mut model =
        Weights { matrices: blank(&mut store, "matrices"), vectors: blank(&mut store, "vectors") };
    if saving {
        model = with_store(model, false, Path::new(weights));
    }
    let start = Instant::now();
    let model = operation(model, saving, Path::new(path));
    let seconds = start.elapsed().as_secs_f64();
    assert!(model.matrices.iter().all(Param::is_initialized));
    println!("{seconds}");
}
