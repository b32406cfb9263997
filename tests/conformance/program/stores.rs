// `stores FOLDER` saves and loads one model through filters, remappers and adapters, and prints
// what each case gave. tests/conformance/test_stores.py has the same model and the same cases.

use burn::module::Module;
use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig};
#[cfg(feature = "v22")]
use burn::store as stores;
#[cfg(not(feature = "v22"))]
use burn_store as stores;
use serde_json::json;
use std::sync::Mutex;
use stores::*;

#[cfg(feature = "v22")]
mod model {
    use super::*;

    #[derive(Module, Debug)]
    #[allow(clippy::large_enum_variant)]
    pub enum Block {
        Dense(Linear),
        Norm(LayerNorm),
    }

    #[derive(Module, Debug)]
    pub struct Net {
        pub blocks: Vec<Block>,
        pub pair: (Linear, LayerNorm),
        pub twins: [Linear; 2],
        pub head: Option<Linear>,
    }

    pub type Model = Net;
}

#[cfg(not(feature = "v22"))]
mod model {
    use super::*;
    use burn::prelude::Backend;

    #[derive(Module, Debug)]
    pub enum Block<B: Backend> {
        Dense(Linear<B>),
        Norm(LayerNorm<B>),
    }

    #[derive(Module, Debug)]
    pub struct Net<B: Backend> {
        pub blocks: Vec<Block<B>>,
        pub pair: (Linear<B>, LayerNorm<B>),
        pub twins: [Linear<B>; 2],
        pub head: Option<Linear<B>>,
    }

    pub type Model = Net<burn::backend::NdArray>;
}

use model::{Block, Model};

static SEEN: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

fn net() -> Model {
    let device = Default::default();
    let linear = || LinearConfig::new(2, 3).init(&device);
    let norm = || LayerNormConfig::new(3).init(&device);
    Model {
        blocks: vec![Block::Dense(linear()), Block::Norm(norm())],
        pair: (linear(), norm()),
        twins: [linear(), linear()],
        head: Some(linear()),
    }
}

fn note(path: &str, containers: &str) -> bool {
    SEEN.lock().unwrap().push((path.into(), containers.into()));
    true
}

fn saved<S: ModuleStore>(mut store: S) -> Vec<String> {
    net().save_into(&mut store).unwrap();
    store.keys().unwrap()
}

fn loaded<S: ModuleStore>(mut store: S) -> serde_json::Value {
    let result = net().load_from(&mut store).unwrap();
    let keys = store.keys().unwrap();
    json!({"applied": result.applied, "skipped": result.skipped, "keys": keys})
}

fn main() {
    let folder = std::path::PathBuf::from(std::env::args().nth(1).unwrap());
    let tensors = || SafetensorsStore::from_bytes(None);
    let exporting = || tensors().with_to_adapter(BurnToPyTorchAdapter).skip_enum_variants(true);
    // With these settings, a SafetensorsStore does what a PytorchStore does by default.
    let importing = || {
        SafetensorsStore::from_file(folder.join("torch.safetensors"))
            .with_from_adapter(PyTorchToBurnAdapter)
            .skip_enum_variants(true)
            .map_indices_contiguous(true)
    };
    let noting = PathFilter::new().with_predicate(note);
    saved(BurnpackStore::from_bytes(None).with_filter(noting));
    let pack = || BurnpackStore::from_bytes(None);
    let cases = json!({
        "containers": *SEEN.lock().unwrap(),
        "empty filter": saved(tensors().filter(PathFilter::new())),
        "filter after adapter": saved(exporting().with_regex("weight$")),
        "filter before remap": saved(
            tensors().with_regex("^head").with_key_remapping("^head", "top")
        ),
        "remap of a pack": saved(pack().with_regex("^head").with_remap_pattern("(.*)", "net.$1")),
        "import": loaded(importing()),
        "filtered import": loaded(importing().with_regex(r"^blocks\.1\.gamma|twins\.1")),
    });
    #[cfg(feature = "v22")]
    net().load_file(folder.join("ours")).save_file(folder.join("burns")).unwrap();
    println!("{cases}");
}
