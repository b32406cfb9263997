//! The Rust of the guides, which `test_guides.py` gathers into a file. It only has to compile.
#![allow(dead_code)]

include!(env!("BURNSTORE_GUIDES"));

fn main() {}
