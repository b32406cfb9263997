//! The models of this release, and the files that are kept of them.

use crate::formats::{every_way, few_ways, Way};
use crate::models::*;
use crate::prelude::*;
use crate::report::report;

pub struct Case {
    pub name: &'static str,
    pub write: Box<dyn Fn(&Path)>,
    pub load: Box<dyn Fn(&str, &str, &Path) -> Value>,
}

pub fn expect(folder: &Path, name: &str, value: &Value) {
    std::fs::write(folder.join(format!("expected/{name}.json")), format!("{value}\n")).unwrap();
}

fn is_kept(model: &str, format: &str) -> bool {
    match (model, format) {
        // The examples need it from one release, and it is the largest.
        ("convnet", _) => cfg!(all(feature = "v16", not(feature = "v19"))),
        ("quantized", "safetensors") => false,
        // The store of 0.19 miscounts the bytes.
        ("quantized", "bpk") => cfg!(feature = "v20"),
        _ => true,
    }
}

fn case<M: Model + 'static>(name: &'static str, ways: fn() -> Vec<Way<M>>) -> Case {
    let write = move |folder: &Path| {
        let model = crate::seed::with_ids(M::trained());
        #[cfg(feature = "v22")]
        let model = crate::seed::with_running_ids(model);
        let mut reported = vec![];
        for way in ways().iter().filter(|way| is_kept(name, way.format)) {
            let path = folder.join(way.file_name(name));
            (way.save)(&model, &path);
            if way.precision == "full" && reported.is_empty() {
                expect(folder, &format!("{name}-full"), &report(&model));
            } else if !reported.contains(&way.precision) {
                let loaded = (way.load)(M::init(), &path);
                expect(folder, &format!("{name}-{}", way.precision), &report(&loaded));
            }
            reported.push(way.precision);
        }
    };
    let load = move |format: &str, precision: &str, path: &Path| {
        #[cfg(feature = "v22")]
        if format == "bpk-cast" {
            return report(&crate::formats::load_casting(M::init(), path));
        }
        let way = ways().into_iter().find(|way| (way.format, way.precision) == (format, precision));
        report(&(way.expect("this model has no such recorder").load)(M::init(), path))
    };
    Case { name, write: Box::new(write), load: Box::new(load) }
}

pub fn cases() -> Vec<Case> {
    vec![
        case::<mixed::Mixed<B>>("mixed", every_way),
        case::<specials::Specials<B>>("specials", every_way),
        case::<awkward::Awkward<B>>("awkward", few_ways),
        case::<convnet::ConvNet<B>>("convnet", few_ways),
        case::<layers::Layers<B>>("layers", few_ways),
        #[cfg(feature = "v14")]
        case::<layers14::Layers14<B>>("layers14", few_ways),
        #[cfg(feature = "v14")]
        case::<tensors::Tensors<B>>("quantized", few_ways),
        #[cfg(feature = "v16")]
        case::<layers16::Layers16<B>>("layers16", few_ways),
        #[cfg(feature = "v19")]
        case::<layers19::Layers19<B>>("layers19", few_ways),
        #[cfg(feature = "v20")]
        case::<layers20::Layers20<B>>("layers20", few_ways),
        #[cfg(feature = "v21")]
        case::<layers21::Layers21<B>>("layers21", few_ways),
        #[cfg(feature = "v23")]
        case::<layers23::Layers23>("layers23", few_ways),
    ]
}

pub fn write(folder: &Path) {
    std::fs::create_dir_all(folder.join("expected")).unwrap();
    for case in cases() {
        (case.write)(folder);
    }
    #[cfg(feature = "v14")]
    {
        crate::tensors::write(folder);
        crate::quantized::write(folder);
    }
    #[cfg(not(feature = "v22"))]
    crate::training::write(folder);
    #[cfg(feature = "v22")]
    crate::training_22::write(folder);
}
