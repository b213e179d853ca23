//! Rules for the source tree: the engine's layers, and the lower bounds of dependencies.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails the test")]

use std::fs;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

/// From the bottom up. A module imports only from itself and from lower layers.
const LAYERS: [&[&str]; 9] = [
    &["base"],
    &["fs"],
    &["table", "blob", "wal", "memtable"],
    &["version"],
    &["filter"],
    &["read", "write", "flush", "compaction"],
    &["db"],
    &["api", "repair"],
    &["lib.rs", "fuzzing.rs"],
];

/// The directories of the workspaces that have a lock file.
const WORKSPACES: [&str; 4] = ["", "python", "slatedb", "benches/peers"];

fn get_project_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn list_files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| list_files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// Returns the lines of the file at `path`, relative to `engine/src`, that import from a layer that is
/// not lower. The crate root counts as the top layer, whether it is named by `crate` or by `super`.
fn find_upward_imports<'a>(path: &Path, source: &'a str) -> Vec<&'a str> {
    let find_layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let module = path.iter().next().unwrap().to_str().unwrap();
    let layer = find_layer(module).unwrap_or_else(|| panic!("{module} is in no layer"));
    let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
    let is_upward = |line: &&str| {
        let code = line.split("//").next().unwrap();
        let mut targets = code
            .split("crate::")
            .skip(1)
            .map(|rest| rest.split(|c: char| !c.is_alphanumeric()).next().unwrap());
        // An indented line can be in an inline module, which is one level deeper.
        let root_path = "super::".repeat(depth + usize::from(line.starts_with(' ')));
        code.contains(&root_path)
            || targets.any(|target| {
                target != module && find_layer(target).is_none_or(|other| other >= layer)
            })
    };
    source.lines().filter(is_upward).collect()
}

#[test]
fn engine_imports_point_down_the_layers() {
    let root = get_project_directory().join("engine/src");
    let files = list_files(root.clone());
    assert!(files.len() > 50, "found only {} files in {}", files.len(), root.display());
    for file in files {
        let source = fs::read_to_string(&file).unwrap();
        let lines = find_upward_imports(file.strip_prefix(&root).unwrap(), &source);
        assert!(
            lines.is_empty(),
            "{} imports from a layer that is not lower: {lines:#?}",
            file.display()
        );
    }
}

#[test]
fn upward_sibling_and_root_imports_are_detected() {
    let rejected = [
        "use crate::db::Store;",
        "use crate::write::logs;",
        "use crate::Error;",
        "use crate::{db, fs};",
        "use super::super::db;",
    ];
    let accepted = ["use crate::filter::routes;", "use super::view;", "/// See [`crate::Db`]."];
    let source = [&rejected[..], &accepted].concat().join("\n");
    assert_eq!(find_upward_imports(Path::new("read/get.rs"), &source), rejected);
}

fn read_toml(path: PathBuf) -> Table {
    fs::read_to_string(path).unwrap().parse().unwrap()
}

/// Returns the package name and version requirement of each registry dependency in `table`.
fn list_requirements(table: &Table) -> Vec<(String, String)> {
    let mut requirements = Vec::new();
    for (key, child) in table.iter().filter_map(|(key, value)| Some((key, value.as_table()?))) {
        if !key.ends_with("dependencies") {
            requirements.extend(list_requirements(child));
            continue;
        }
        for (name, dependency) in child.iter().filter(|(_, value)| value.get("path").is_none()) {
            let name = dependency.get("package").and_then(Value::as_str).unwrap_or(name);
            let version = dependency.get("version").unwrap_or(dependency).as_str();
            requirements.extend(version.map(|version| (name.into(), version.into())));
        }
    }
    requirements
}

/// A lower bound below the locked version admits releases that Tamis was never built with.
#[test]
fn dependency_lower_bounds_are_the_locked_versions() {
    for directory in WORKSPACES.map(|workspace| get_project_directory().join(workspace)) {
        let (lock, manifest) =
            (read_toml(directory.join("Cargo.lock")), read_toml(directory.join("Cargo.toml")));
        let mut requirements = list_requirements(&manifest);
        let members =
            manifest.get("workspace").and_then(|workspace| workspace.get("members")?.as_array());
        for member in members.into_iter().flatten() {
            requirements.extend(list_requirements(&read_toml(
                directory.join(member.as_str().unwrap()).join("Cargo.toml"),
            )));
        }
        assert!(!requirements.is_empty(), "{} has no dependencies", directory.display());
        for (name, requirement) in requirements {
            let packages = lock["package"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|package| package["name"].as_str() == Some(&name));
            let locked: Vec<&str> = packages
                .filter_map(|package| package["version"].as_str()?.split('+').next())
                .collect();
            assert!(
                locked.contains(&requirement.trim_start_matches('=')),
                "{name}: expected one of {locked:?}, got {requirement}"
            );
        }
    }
}
