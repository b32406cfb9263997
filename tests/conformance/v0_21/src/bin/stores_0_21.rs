include!("../../../program/stores.rs");
