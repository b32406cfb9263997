// Asks one release of Burn to write files, or to say what it reads in ours.
//
// The feature `vNN` is on from release 0.NN. Burn 0.22 has no backend parameter, so its crate
// compiles a copy of these files with the parameter removed.

mod fixtures;
mod formats;
mod models;
mod prelude;
#[cfg(feature = "v14")]
mod quantized;
mod report;
mod seed;
#[cfg(feature = "v14")]
mod tensors;
#[cfg(not(feature = "v22"))]
mod training;
#[cfg(feature = "v22")]
mod training_22;

use std::path::Path;

const USAGE: &str = "usage:
  fixtures FOLDER                    write this release's fixtures
  load MODEL FORMAT PRECISION FILE   load strictly, print the tensors and the outputs
  list FORMAT FILE                   print the tensors of a file, with no model
  cast FROM TO INPUT OUTPUT          convert a file of raw floats";

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["fixtures", folder] => fixtures::write(Path::new(folder)),
        ["load", model, format, precision, file] => {
            let cases = fixtures::cases();
            let case = cases.iter().find(|case| case.name == model);
            let case = case.expect("this release has no such model");
            println!("{}", (case.load)(format, precision, Path::new(file)));
        }
        #[cfg(feature = "v14")]
        ["list", format, file] => println!("{}", tensors::list(format, Path::new(file))),
        #[cfg(feature = "v14")]
        ["cast", from, to, input, output] => {
            let bytes = tensors::cast(std::fs::read(input).unwrap(), from, to);
            std::fs::write(output, bytes).unwrap();
        }
        _ => {
            eprintln!("{USAGE}");
            std::process::exit(2);
        }
    }
}
