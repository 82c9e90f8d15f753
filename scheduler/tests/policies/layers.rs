//! Privacy keeps the parts out of each other's state, but Rust allows modules to import each other.

use std::fs;
use std::path::Path;

/// Lowest first, as in `docs/architecture.md`.
const LAYERS: &[&[&str]] = &[
    &["coordination"],
    &["journal"],
    &["core"],
    &["placement", "actors"],
    &["recovery", "requests"],
    &["watchdog"],
    &["telemetry"],
    &["machine"],
];

fn code_in(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code_in(&entry.unwrap().path())).collect();
    }
    fs::read_to_string(path).unwrap().lines().filter(|line| !line.trim_start().starts_with("//")).collect()
}

#[test]
fn a_folder_imports_only_from_lower_layers() {
    for (level, layer) in LAYERS.iter().enumerate() {
        for folder in *layer {
            let code = code_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder));
            for other in LAYERS[level..].concat().into_iter().filter(|other| other != folder) {
                assert!(!code.contains(&format!("crate::{other}")), "{folder} imports {other}");
            }
        }
    }
}
