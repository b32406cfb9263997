//! Ports the shared program to Burn 0.22 and later, whose types take no backend parameter.

use std::{env, fs, path::Path};

const EDITS: [(&str, &str); 5] =
    [("<B: Backend>", ""), ("<B: Backend, ", "<"), ("::<B>", ""), ("<B>", ""), ("<B, ", "<")];

fn port(source: &Path, copy: &Path) {
    if source.is_dir() {
        fs::create_dir_all(copy).unwrap();
        for entry in fs::read_dir(source).unwrap() {
            let name = entry.unwrap().file_name();
            port(&source.join(&name), &copy.join(&name));
        }
    } else {
        let text = fs::read_to_string(source).unwrap();
        let ported = EDITS.iter().fold(text, |text, (old, new)| text.replace(old, new));
        fs::write(copy, ported).unwrap();
    }
}

fn main() {
    println!("cargo:rerun-if-changed=../program");
    port(Path::new("../program"), Path::new(&env::var("OUT_DIR").unwrap()));
}
