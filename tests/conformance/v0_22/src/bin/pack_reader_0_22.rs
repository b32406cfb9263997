//! The published `burn-pack` crate, as a command for `burnstore fuzz bpk`.

use burn::store::burn_pack::{Error, Reader, Scalar};
use serde_json::{json, Map, Value};

/// JSON has no NaN and no infinity, so those are printed as text.
fn plain(scalar: &Scalar) -> Value {
    match *scalar {
        Scalar::Int(value) => json!(value),
        Scalar::UInt(value) => json!(value),
        Scalar::Bool(value) => json!(value),
        Scalar::Float(value) if value.is_finite() => json!(value),
        Scalar::Float(value) => json!(value.to_string()),
    }
}

fn read(path: &str) -> Result<Value, Error> {
    let reader = Reader::from_file(path)?;
    let metadata = reader.metadata().clone();
    let scalars: Map<_, _> =
        reader.scalars().iter().map(|(name, value)| (name.clone(), plain(value))).collect();
    let mut tensors = Vec::new();
    for tensor in reader.into_tensors()? {
        let (name, dtype, shape, id, bytes) = tensor.into_parts()?;
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        tensors.push(json!({
            "name": name, "dtype": dtype, "shape": shape.to_vec(), "hex": hex, "param_id": id,
        }));
    }
    Ok(json!({"tensors": tensors, "metadata": metadata, "scalars": scalars}))
}

fn main() {
    match read(&std::env::args().nth(1).expect("the path of a burnpack")) {
        Ok(contents) => println!("{contents}"),
        Err(error) => {
            eprintln!("{error}");
            std::process::exit(1);
        }
    }
}
