//! The ways in which a model reaches a file and comes back.

use crate::prelude::*;

pub struct Way<M> {
    pub format: &'static str,
    /// Stores take no precision: they go by "full".
    pub precision: &'static str,
    pub save: fn(&M, &Path),
    pub load: fn(M, &Path) -> M,
}

impl<M> Way<M> {
    pub fn file_name(&self, model: &str) -> String {
        match self.format.split_once('-') {
            Some((extension, variety)) => {
                format!("{model}-{}-{variety}.{extension}", self.precision)
            }
            None => format!("{model}-{}.{}", self.precision, self.format),
        }
    }
}

#[cfg(not(feature = "v22"))]
pub use recorders::*;

#[cfg(not(feature = "v22"))]
mod recorders {
    use super::*;
    use std::path::PathBuf;

    pub type Full = FullPrecisionSettings;
    pub type Half = HalfPrecisionSettings;

    /// A recorder replaces the last extension with its own, which may have two parts.
    pub fn stem(path: &Path) -> PathBuf {
        match path.extension() {
            Some(extension) if extension == "gz" => path.with_extension(""),
            _ => path.into(),
        }
    }

    pub fn file<M: Module<B>, R: FileRecorder<B>>(precision: &'static str) -> Way<M> {
        Way {
            format: R::file_extension(),
            precision,
            save: |model, path| model.clone().save_file(stem(path), &R::default()).unwrap(),
            load: |model, path| model.load_file(stem(path), &R::default(), &device()).unwrap(),
        }
    }

    fn bytes<M: Module<B>, R>(format: &'static str, precision: &'static str) -> Way<M>
    where
        R: Recorder<B, RecordArgs = (), RecordOutput = Vec<u8>, LoadArgs = Vec<u8>>,
    {
        Way {
            format,
            precision,
            save: |model, path| {
                let bytes = R::default().record(model.clone().into_record(), ()).unwrap();
                std::fs::write(path, bytes).unwrap()
            },
            load: |model, path| {
                let bytes = std::fs::read(path).unwrap();
                model.load_record(R::default().load(bytes, &device()).unwrap())
            },
        }
    }

    fn eight<M: Module<B>, S: PrecisionSettings>(precision: &'static str) -> [Way<M>; 8] {
        [
            file::<M, NamedMpkFileRecorder<S>>(precision),
            file::<M, NamedMpkGzFileRecorder<S>>(precision),
            file::<M, BinFileRecorder<S>>(precision),
            file::<M, BinGzFileRecorder<S>>(precision),
            file::<M, PrettyJsonFileRecorder<S>>(precision),
            file::<M, JsonGzFileRecorder<S>>(precision),
            bytes::<M, NamedMpkBytesRecorder<S>>("mpk-bytes", precision),
            bytes::<M, BinBytesRecorder<S>>("bin-bytes", precision),
        ]
    }

    pub fn every_way<M: Module<B>>() -> Vec<Way<M>> {
        let double = eight::<M, DoublePrecisionSettings>("double");
        let recorders = [eight::<M, Full>("full"), eight::<M, Half>("half"), double];
        recorders.into_iter().flatten().chain(stores()).collect()
    }

    /// One recorder of each encoding, because each takes seconds to compile for a large model.
    pub fn few_ways<M: Module<B>>() -> Vec<Way<M>> {
        let recorders = [
            file::<M, NamedMpkFileRecorder<Full>>("full"),
            file::<M, BinFileRecorder<Full>>("full"),
            file::<M, JsonGzFileRecorder<Full>>("full"),
            file::<M, NamedMpkGzFileRecorder<Half>>("half"),
        ];
        recorders.into_iter().chain(stores()).collect()
    }
}

#[cfg(feature = "v22")]
pub use self::{stores as every_way, stores as few_ways};

#[cfg(not(feature = "v19"))]
pub fn stores<M>() -> Vec<Way<M>> {
    vec![]
}

#[cfg(feature = "v19")]
fn load_strictly<M: Module<B>>(mut model: M, mut store: impl ModuleStore) -> M {
    let result = model.load_from(&mut store).unwrap();
    let complete = result.missing.is_empty() && result.unused.is_empty();
    assert!(complete && result.errors.is_empty(), "{result:?}");
    model
}

#[cfg(feature = "v19")]
pub fn stores<M: Module<B>>() -> Vec<Way<M>> {
    vec![
        Way {
            format: "bpk",
            precision: "full",
            save: |model, path| model.save_into(&mut BurnpackStore::from_file(path)).unwrap(),
            load: |model, path| load_strictly(model, BurnpackStore::from_file(path)),
        },
        Way {
            format: "safetensors",
            precision: "full",
            // The default metadata would be written in a random order.
            save: |model, path| {
                let mut store = SafetensorsStore::from_file(path).clear_metadata();
                model.save_into(&mut store).unwrap()
            },
            load: |model, path| load_strictly(model, SafetensorsStore::from_file(path)),
        },
        #[cfg(feature = "v22")]
        Way {
            format: "bpk-record",
            precision: "full",
            save: |model, path| model.clone().save_file(path).unwrap(),
            load: |model, path| model.try_load_file(path).unwrap(),
        },
    ]
}

/// Loads a burnpack of any float type into an f32 model.
#[cfg(feature = "v22")]
pub fn load_casting<M: Module<B>>(model: M, path: &Path) -> M {
    model.load_record(burn::store::ModuleRecord::load(path).unwrap().cast_to_module_dtype())
}
