//! The shape of the crate: few loose files, and dependencies that point one way.

use std::fs;
use std::path::{Path, PathBuf};

/// From the top down. A module may use only those in later rows.
const LAYERS: &[&[&str]] = &[
    &["model"],
    &["client", "command", "server"],
    &["exchange"],
    &["adapter", "macro_support"],
    &["manager"],
    &["call"],
    &["shared"],
    &["memory"],
    &["backend"],
    &["redis"],
    &["stats"],
    &["value"],
    &["key"],
    &["policy"],
    &["error"],
    &["util"],
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../a2a-cache/src")
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn rust_files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        children(&path).flat_map(rust_files).collect()
    } else {
        path.extension().is_some_and(|end| end == "rs").then_some(path).into_iter().collect()
    }
}

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// The first name of each path in `code` that starts at the crate's root. `depth` is how many
/// modules lie between the code and the root.
fn names_from_root(code: &str, depth: usize) -> Vec<String> {
    let (mut names, mut up_to_root) = (Vec::new(), "super::".repeat(depth));
    for line in code.lines().map(|line| line.split("//").next().unwrap()) {
        if line.starts_with("mod ") && line.ends_with('{') {
            up_to_root.push_str("super::");
        }
        if line == "}" {
            up_to_root = "super::".repeat(depth);
        }
        for root in ["crate::", &up_to_root] {
            let is_name = |c: &char| c.is_alphanumeric() || *c == '_';
            let rests = line.split(root).skip(1);
            names.extend(rests.map(|rest| rest.chars().take_while(is_name).collect::<String>()));
        }
    }
    names
}

#[test]
fn at_most_eight_files_lie_outside_a_folder() {
    let loose: Vec<_> = children(&source()).filter(|path| path.is_file()).collect();
    assert!(loose.len() <= 8, "{loose:#?}");
}

/// A name that `lib.rs` re-exports has no layer, so it fails too: it would hide where it points.
#[test]
fn a_module_uses_only_the_layers_below_it() {
    let (mut faults, mut uses) = (Vec::new(), 0);
    for top in children(&source()) {
        let module = top.file_stem().unwrap().to_str().unwrap().to_owned();
        if ["lib", "main"].contains(&&*module) {
            continue;
        }
        let own = layer(&module).unwrap_or_else(|| panic!("`{module}` is in no layer"));
        for file in rust_files(top) {
            let path = file.strip_prefix(source()).unwrap();
            let depth = path.components().count() - usize::from(path.ends_with("mod.rs"));
            for name in names_from_root(&fs::read_to_string(&file).unwrap(), depth) {
                uses += 1;
                if name != module && layer(&name).is_none_or(|used| used <= own) {
                    faults.push(format!("{} uses `crate::{name}`", path.display()));
                }
            }
        }
    }
    assert!(uses > 100, "only {uses} paths were found");
    assert!(faults.is_empty(), "{faults:#?}");
}
