//! Lists the files under `static/`, so that each is compiled into the program without being named anywhere.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=static");
    let mut names = Vec::new();
    list(Path::new("static"), &mut names)?;
    names.sort();
    let entry = |name| format!(r#"({name:?}, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {name:?}))),"#);
    let entries: String = names.iter().map(entry).collect();
    let folder = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("cargo did not set OUT_DIR"))?;
    fs::write(Path::new(&folder).join("assets.rs"), format!("&[{entries}]"))
}

fn list(folder: &Path, names: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            list(&path, names)?;
        } else {
            names.push(path.display().to_string());
        }
    }
    Ok(())
}
