//! The scenario files in a folder.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// What a server kept beside the scenarios may bring with it.
const NOT_SCENARIOS: [&str; 6] = ["node_modules", "target", "venv", "Cargo.toml", "pyproject.toml", "rustfmt.toml"];

/// Each `.toml` file below `folder` with its name: its path from there, without the extension. Never none.
pub fn scenario_files(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let (mut files, mut unvisited) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(current) = unvisited.pop() {
        let unreadable = |problem: std::io::Error| {
            Error::new(format!("cannot read the folder {}: {}", current.display(), problem.kind()))
                .help("check the path")
        };
        for entry in std::fs::read_dir(&current).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            if name.starts_with('.') || NOT_SCENARIOS.contains(&name.as_str()) {
                continue;
            }
            if entry.file_type().map_err(unreadable)?.is_dir() {
                unvisited.push(path);
            } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
                let name = path.strip_prefix(folder).unwrap_or(&path).with_extension("");
                files.push((name.to_string_lossy().replace('\\', "/"), path));
            }
        }
    }
    if files.is_empty() {
        let help = "write one with: mcp-crosstalk init URL --output FOLDER/NAME.toml";
        return Err(Error::new(format!("there is no scenario (*.toml) in {}", folder.display())).help(help));
    }
    files.sort();
    Ok(files)
}
