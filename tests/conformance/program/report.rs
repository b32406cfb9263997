//! What Burn sees in a model, as JSON. Elements are given as little-endian bytes in hex.

use crate::models::Model;
use crate::prelude::*;

fn hex(bytes: impl Iterator<Item = u8>) -> String {
    bytes.map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(feature = "v14")]
pub fn describe(data: TensorData) -> Value {
    let fields = serde_json::to_value(&data).unwrap();
    let bytes = hex(data.as_bytes().iter().copied());
    json!({"dtype": fields["dtype"], "shape": fields["shape"], "hex": bytes})
}

#[cfg(not(feature = "v14"))]
pub fn describe<E: Stored, const D: usize>(data: burn::tensor::Data<E, D>) -> Value {
    let bytes = hex(data.value.into_iter().flat_map(E::bytes));
    json!({"dtype": E::TAG, "shape": data.shape.dims.to_vec(), "hex": bytes})
}

#[cfg(not(feature = "v14"))]
pub trait Stored {
    const TAG: &'static str;
    fn bytes(self) -> Vec<u8>;
}

#[cfg(not(feature = "v14"))]
macro_rules! stored {
    ($($element:ty, $tag:literal, $as:ty;)*) => {$(
        impl Stored for $element {
            const TAG: &'static str = $tag;
            fn bytes(self) -> Vec<u8> {
                (self as $as).to_le_bytes().to_vec()
            }
        }
    )*};
}

#[cfg(not(feature = "v14"))]
stored!(f32, "F32", f32; i64, "I64", i64; bool, "Bool", u8;);

pub fn output<const D: usize>(tensor: Tensor<B, D>) -> Value {
    describe(tensor.into_data())
}

#[cfg(feature = "v22")]
pub fn id_text(id: &ParamId) -> String {
    id.val().to_string()
}

#[cfg(all(feature = "v16", not(feature = "v22")))]
pub fn id_text(id: &ParamId) -> String {
    id.serialize()
}

#[cfg(not(feature = "v16"))]
pub fn id_text(id: &ParamId) -> String {
    id.to_string()
}

#[derive(Default)]
struct Listing {
    #[cfg(feature = "v22")]
    path: Vec<String>,
    tensors: Vec<Value>,
}

impl Listing {
    fn add(&mut self, id: &ParamId, mut tensor: Value) {
        tensor["id"] = json!(id_text(id));
        #[cfg(feature = "v16")]
        {
            tensor["number"] = json!(id.val());
        }
        #[cfg(feature = "v22")]
        {
            tensor["name"] = json!(self.path.join("."));
        }
        self.tensors.push(tensor);
    }
}

macro_rules! visit {
    ($method:ident, $kind:ty) => {
        #[cfg(not(feature = "v16"))]
        fn $method<const D: usize>(&mut self, id: &ParamId, tensor: &Tensor<B, D, $kind>) {
            self.add(id, describe(tensor.to_data()));
        }
        #[cfg(all(feature = "v16", not(feature = "v19")))]
        fn $method<const D: usize>(&mut self, id: ParamId, tensor: &Tensor<B, D, $kind>) {
            self.add(&id, describe(tensor.to_data()));
        }
        #[cfg(feature = "v19")]
        fn $method<const D: usize>(&mut self, param: &Param<Tensor<B, D, $kind>>) {
            self.add(&param.id, describe(param.val().into_data()));
        }
    };
}

impl ModuleVisitor<B> for Listing {
    visit!(visit_float, burn::tensor::Float);
    visit!(visit_int, Int);
    visit!(visit_bool, Bool);

    #[cfg(feature = "v22")]
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.into());
    }

    #[cfg(feature = "v22")]
    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }
}

/// The parameters in field order. Before 0.22 they have no names yet.
pub fn parameters<M: Module<B>>(model: &M) -> Vec<Value> {
    let mut listing = Listing::default();
    model.visit(&mut listing);
    listing.tensors
}

/// Old visitors know no paths, so a tensor is named after the place of its id in the record.
#[cfg(not(feature = "v22"))]
fn name_after(node: &Value, path: &str, tensors: &mut [Value]) {
    let children: Vec<(String, &Value)> = match node {
        Value::Object(_) if node["id"].is_string() => {
            let tensor = tensors.iter_mut().find(|tensor| tensor["id"] == node["id"]);
            tensor.unwrap()["name"] = json!(path[1..]);
            return;
        }
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => (0..).map(|index: usize| index.to_string()).zip(items).collect(),
        _ => return,
    };
    for (key, child) in children {
        name_after(child, &format!("{path}.{key}"), tensors);
    }
}

#[allow(unused_mut)]
pub fn named_parameters<M: Module<B>>(model: &M) -> Vec<Value> {
    let mut tensors = parameters(model);
    #[cfg(not(feature = "v22"))]
    {
        let item = model.clone().into_record().into_item::<FullPrecisionSettings>();
        name_after(&serde_json::to_value(item).unwrap(), "", &mut tensors);
    }
    tensors
}

pub fn report<M: Model>(model: &M) -> Value {
    // In 0.22, a model that took on another float type cannot run on f32 inputs.
    let tensors = named_parameters(model);
    let narrowed =
        |tensor: &Value| matches!(tensor["dtype"].as_str(), Some("F16" | "BF16" | "F64"));
    let outputs = if tensors.iter().any(narrowed) { Value::Null } else { model.outputs() };
    json!({"tensors": tensors, "outputs": outputs})
}
