//! The shape of the crate: few loose files, and dependencies that point one way.

use std::collections::{BTreeMap, BTreeSet};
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

/// Each path in a `use` tree such as `a::{b, c::d}`.
fn paths_in(tree: &str) -> Vec<Vec<String>> {
    let (mut paths, mut path, mut openings) = (Vec::new(), Vec::new(), vec![0]);
    for token in tree
        .replace("::", " ")
        .replace('{', " { ")
        .replace('}', " , } ")
        .replace(',', " , ")
        .split_whitespace()
        .chain([","])
    {
        match token {
            "{" => openings.push(path.len()),
            "}" => {
                openings.pop();
                path.truncate(openings[openings.len() - 1]);
            }
            "," if path.len() == openings[openings.len() - 1] => {}
            "," => {
                paths.push(path.clone());
                path.truncate(openings[openings.len() - 1]);
            }
            name => path.push(name.to_owned()),
        }
    }
    paths
}

/// What each module of a crate imports, as paths from the root, and whether it only passes that on.
type Imports = BTreeMap<Vec<String>, Vec<(Vec<String>, bool)>>;

fn imports(root: &Path) -> Imports {
    let read = |file: PathBuf| {
        let path = file.strip_prefix(root).unwrap().with_extension("");
        let mut module: Vec<_> =
            path.iter().map(|name| name.to_str().unwrap().to_owned()).collect();
        module.pop_if(|last| last == "mod" || last == "lib");
        let (code, mut found) = (fs::read_to_string(&file).unwrap(), Vec::new());
        for (start, is_export) in [
            ("\nuse ", false),
            ("\npub use ", true),
            ("\npub(crate) use ", true),
            ("\npub(super) use ", true),
        ] {
            for path in
                code.split(start).skip(1).flat_map(|rest| paths_in(rest.split(';').next().unwrap()))
            {
                let ups = path.iter().take_while(|name| *name == "super").count();
                let from_root = match &*path[0] {
                    "crate" => path[1..].to_vec(),
                    "self" => [&module, &path[1..]].concat(),
                    "super" => [&module[..module.len() - ups], &path[ups..]].concat(),
                    _ => continue,
                };
                found.push((from_root, is_export));
            }
        }
        (module, found)
    };
    rust_files(root.to_owned()).into_iter().map(read).collect()
}

/// The module that defines what `path` names.
fn home<'a>(all: &'a Imports, path: &[String]) -> &'a Vec<String> {
    let (module, imports) =
        (0..=path.len()).rev().find_map(|length| all.get_key_value(&path[..length])).unwrap();
    let name = path.get(module.len());
    let passed_on = imports.iter().find(|(other, _)| other.last() == name && other != path);
    passed_on.map_or(module, |(other, _)| home(all, other))
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for folder in ["a2a-cache", "a2a-cache-cli", "a2a-cache-macros", "a2a-client"] {
        let all = imports(&source().join("../..").join(folder).join("src"));
        let mut left: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (module, imports) in &all {
            let used = imports
                .iter()
                .filter(|(_, is_export)| !is_export)
                .map(|(path, _)| home(&all, path));
            left.insert(module, used.filter(|used| *used != module).collect());
        }
        assert!(left.values().map(BTreeSet::len).sum::<usize>() > 10, "{folder}");
        while let Some(done) = left
            .iter()
            .find(|(_, used)| used.iter().all(|it| !left.contains_key(it)))
            .map(|it| *it.0)
        {
            left.remove(done);
        }
        assert!(
            left.is_empty(),
            "in {folder}, these are in a circle or use one: {:?}",
            left.keys()
        );
    }
}
