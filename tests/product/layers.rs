//! Each module of `src` imports only from those before it, in the order that docs/architecture.md gives.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::ROOT;

fn files(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then_some(path)),
    }
}

fn captured(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// The modules in the first column of the page's first table.
fn documented_order() -> Vec<String> {
    let page = std::fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let table = page.split("\n\n").find(|block| block.starts_with("| In `src/`")).unwrap();
    table.lines().skip(2).flat_map(|row| captured(r"`(\w+)(?:/|\.rs)`", row.split('|').nth(1).unwrap())).collect()
}

#[test]
fn no_module_imports_a_later_one() {
    let (order, source) = (documented_order(), Path::new(ROOT).join("src"));
    let place = |module: &str| order.iter().position(|known| known == module);
    let mut imports = 0;
    for file in files(source.clone()) {
        let path = file.strip_prefix(&source).unwrap();
        let own = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&own) {
            continue;
        }
        let own = place(own).unwrap_or_else(|| panic!("docs/architecture.md does not list {own}"));
        let text = std::fs::read_to_string(&file).unwrap();
        let code: String =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect();
        let grouped = captured(r"\bcrate::\{([^;]*)\};", &code).join(",");
        for name in [captured(r"\bcrate::(\w+)", &code), captured(r"(?:^|,)\s*(\w+)", &grouped)].concat() {
            // What `lib.rs` exports would be a way around the order; it also holds two helpers for tests.
            let is_allowed = place(&name)
                .map_or(["seeded_cases", "assert_published"].contains(&name.as_str()), |theirs| theirs <= own);
            assert!(is_allowed, "{} imports crate::{name}", path.display());
            imports += 1;
        }
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        let escape = format!("use {}", "super::".repeat(depth));
        assert!(!code.lines().any(|line| line.starts_with(&escape)), "{} leaves its folder by `super`", path.display());
    }
    assert!(imports > order.len());
}
