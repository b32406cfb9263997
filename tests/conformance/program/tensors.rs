//! Tensors with no model and no backend between them and the file, so that nothing is converted.

use crate::prelude::*;
use crate::report::{describe, id_text};
use burn::tensor::{bf16, f16};

pub struct Entry {
    pub name: String,
    pub id: Value,
    pub data: TensorData,
}

/// A record with the layout of `models::tensors::Tensors`.
#[cfg(not(feature = "v22"))]
mod raw {
    use super::*;
    use crate::formats::{stem, Full};
    use burn::serde::{Deserialize, Serialize};

    #[derive(Clone, Serialize, Deserialize)]
    #[serde(crate = "burn::serde")]
    struct Parameter {
        id: String,
        param: TensorData,
    }

    #[derive(Clone, Default, Serialize, Deserialize)]
    #[serde(crate = "burn::serde")]
    struct Raw {
        floats: Vec<Parameter>,
        ints: Vec<Parameter>,
        bools: Vec<Parameter>,
    }

    impl Record<B> for Raw {
        type Item<S: PrecisionSettings> = Self;

        fn into_item<S: PrecisionSettings>(self) -> Self {
            self
        }

        fn from_item<S: PrecisionSettings>(item: Self, _: &Device) -> Self {
            item
        }
    }

    pub fn save(folder: &Path, name: &str, entries: &[Entry]) {
        let group = |prefix| {
            let members = entries.iter().filter(|entry| entry.name.starts_with(prefix));
            let parameter = |entry: &Entry| Parameter {
                id: entry.id.as_str().unwrap().into(),
                param: entry.data.clone(),
            };
            members.map(parameter).collect()
        };
        let raw = Raw { floats: group("floats"), ints: group("ints"), bools: group("bools") };
        let path = folder.join(format!("{name}-full"));
        fn record<R: FileRecorder<B>>(raw: &Raw, path: &Path) {
            R::default().record(raw.clone(), path.into()).unwrap();
        }
        record::<NamedMpkFileRecorder<Full>>(&raw, &path);
        record::<BinFileRecorder<Full>>(&raw, &path);
        record::<JsonGzFileRecorder<Full>>(&raw, &path);
    }

    pub fn load(format: &str, path: &Path) -> Vec<Entry> {
        fn with<R: FileRecorder<B>>(path: &Path) -> Raw {
            R::default().load(stem(path), &device()).unwrap()
        }
        let raw = match format {
            "mpk" => with::<NamedMpkFileRecorder<Full>>(path),
            "mpk.gz" => with::<NamedMpkGzFileRecorder<Full>>(path),
            "bin" => with::<BinFileRecorder<Full>>(path),
            "bin.gz" => with::<BinGzFileRecorder<Full>>(path),
            "json" => with::<PrettyJsonFileRecorder<Full>>(path),
            "json.gz" => with::<JsonGzFileRecorder<Full>>(path),
            _ => panic!("this release cannot list {format}"),
        };
        let mut entries = vec![];
        for (group, list) in [("floats", raw.floats), ("ints", raw.ints), ("bools", raw.bools)] {
            entries.extend(list.into_iter().enumerate().map(|(index, each)| Entry {
                name: format!("{group}.{index}"),
                id: json!(each.id),
                data: each.param,
            }));
        }
        entries
    }
}

#[cfg(feature = "v22")]
mod raw {
    use super::*;
    use burn::store::burn_pack::{Tensor, Writer};

    pub fn save(folder: &Path, name: &str, entries: &[Entry]) {
        let tensors = entries.iter().map(|entry| {
            let (bytes, shape, dtype) = entry.data.clone().into_parts();
            let id = entry.id.as_str().unwrap().parse().ok();
            Tensor::new(entry.name.clone(), dtype, shape, id, bytes)
        });
        let path = folder.join(format!("{name}-full.bpk"));
        Writer::new(tensors.collect()).write_to_file(path).unwrap();
    }

    pub fn load(format: &str, _: &Path) -> Vec<Entry> {
        panic!("this release cannot list {format}")
    }
}

#[cfg(all(feature = "v20", not(feature = "v22")))]
fn stored(mut store: impl ModuleStore) -> Vec<Entry> {
    let entry = |(name, tensor): (&String, &burn_store::TensorSnapshot)| Entry {
        name: name.clone(),
        id: json!(tensor.tensor_id.as_ref().map(id_text)),
        data: tensor.to_data().unwrap(),
    };
    store.get_all_snapshots().unwrap().iter().map(entry).collect()
}

#[cfg(feature = "v23")]
fn stored(mut store: impl ModuleStore) -> Vec<Entry> {
    let entry = |tensor: &burn_store::StoreTensor| Entry {
        name: tensor.name().into(),
        id: json!(tensor.param_id().map(|id| id_text(&id.into()))),
        data: tensor.to_data().unwrap(),
    };
    store.get_all_tensors().unwrap().values().map(entry).collect()
}

#[cfg(all(feature = "v22", not(feature = "v23")))]
fn stored(mut store: impl ModuleStore) -> Vec<Entry> {
    let entry = |tensor: &burn_store::burn_pack::Tensor| {
        let (name, dtype, shape, id, bytes) = tensor.clone().into_parts().unwrap();
        let id = json!(id.map(|id| id_text(&id.into())));
        Entry { name, id, data: TensorData::from_bytes(bytes, shape, dtype) }
    };
    store.get_all_tensors().unwrap().values().map(entry).collect()
}

/// `floats` is there for a quantized matrix that this release's backend can take.
pub fn listing(entries: &[Entry]) -> Value {
    let describe = |entry: &Entry| {
        let mut tensor = describe(entry.data.clone());
        if !tensor["dtype"]["QFloat"].is_null() {
            let data = std::panic::AssertUnwindSafe(entry.data.clone());
            let floats = std::panic::catch_unwind(move || crate::quantized::dequantize({ data }.0));
            tensor["floats"] = json!(floats.ok().map(describe));
        }
        tensor["name"] = json!(entry.name);
        tensor["id"] = entry.id.clone();
        tensor
    };
    json!({"tensors": entries.iter().map(describe).collect::<Vec<_>>()})
}

pub fn list(format: &str, path: &Path) -> Value {
    listing(&match format {
        #[cfg(feature = "v20")]
        "bpk" => stored(BurnpackStore::from_file(path)),
        #[cfg(feature = "v20")]
        "safetensors" => stored(SafetensorsStore::from_file(path)),
        _ => raw::load(format, path),
    })
}

pub fn entries(groups: Vec<(&str, Vec<TensorData>)>) -> Vec<Entry> {
    let mut entries = vec![];
    for (group, members) in groups {
        for (index, data) in members.into_iter().enumerate() {
            let id = json!(id_text(&crate::seed::id(entries.len())));
            entries.push(Entry { name: format!("{group}.{index}"), id, data });
        }
    }
    entries
}

pub fn save(folder: &Path, name: &str, entries: &[Entry]) {
    raw::save(folder, name, entries);
    crate::fixtures::expect(folder, &format!("{name}-full"), &listing(entries));
}

pub fn write(folder: &Path) {
    let mut values = noise(1, 6);
    values[..2].copy_from_slice(&[f32::NAN, f32::NEG_INFINITY]);
    let singles = || TensorData::new(values.clone(), [2, 3]);
    let floats = vec![singles(), singles().convert::<f16>(), singles().convert::<bf16>()];
    macro_rules! extremes {
        ($element:ty) => {
            TensorData::new(vec![<$element>::MIN, 1, <$element>::MAX], [1, 3])
        };
    }
    let ints = vec![
        extremes!(i64),
        extremes!(i32),
        extremes!(i16),
        extremes!(i8),
        extremes!(u64),
        extremes!(u32),
        extremes!(u8),
        #[cfg(feature = "v16")]
        extremes!(u16),
    ];
    let bools = vec![TensorData::new(vec![true, false, true], [3, 1])];
    save(folder, "dtypes", &entries(vec![("floats", floats), ("ints", ints), ("bools", bools)]));
    save(folder, "tensorless", &[]);
    #[cfg(feature = "v21")]
    {
        use burn::tensor::BoolStore;
        let tagged = |bytes: &[u8], dtype| TensorData::from_bytes_vec(bytes.into(), [1, 2], dtype);
        let floats = vec![tagged(&[0, 0, 128, 63, 0, 0, 0, 192], DType::Flex32)];
        let bools = vec![
            tagged(&[0, 1], DType::Bool(BoolStore::U8)),
            tagged(&[1, 0, 0, 0, 0, 0, 0, 0], DType::Bool(BoolStore::U32)),
        ];
        save(folder, "gpu", &entries(vec![("floats", floats), ("bools", bools)]));
    }
}

pub fn cast(bytes: Vec<u8>, from: &str, to: &str) -> Vec<u8> {
    macro_rules! read {
        ($element:ty) => {{
            let parts = bytes.chunks(size_of::<$element>());
            let values = parts.map(|part| <$element>::from_le_bytes(part.try_into().unwrap()));
            TensorData::new(values.collect(), [bytes.len() / size_of::<$element>()])
        }};
    }
    let data = match from {
        "f64" => read!(f64),
        "f32" => read!(f32),
        "f16" => read!(f16),
        "bf16" => read!(bf16),
        _ => panic!("{from} is no float type"),
    };
    let data = match to {
        "f64" => data.convert::<f64>(),
        "f32" => data.convert::<f32>(),
        "f16" => data.convert::<f16>(),
        "bf16" => data.convert::<bf16>(),
        _ => panic!("{to} is no float type"),
    };
    data.as_bytes().to_vec()
}
