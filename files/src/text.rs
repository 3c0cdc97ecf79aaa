//! Finding and reading the files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The most text that all manifests together may have.
pub const MAX_BYTES: u64 = 256 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const STANDARD_INPUT: &str = "-";

/// What messages call a path.
pub fn name_of(path: &Path) -> String {
    if path == STANDARD_INPUT { "standard input".to_owned() } else { path.display().to_string() }
}

/// The paths, with each folder replaced by the manifests below it.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path != Path::new(STANDARD_INPUT) && path.is_dir() {
            walk(path, &mut files)?;
        } else {
            files.push(path.clone());
        }
    }
    Ok(files)
}

/// Passes over hidden entries, and over links to folders, which can form loops.
fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        if entry.file_type()?.is_dir() {
            walk(&path, files)?;
        } else if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) && path.is_file() {
            files.push(path);
        }
    }
    Ok(())
}

/// The text of a file, or of standard input for `-`. Its size is taken from `allowance`.
pub fn read_text(path: &Path, allowance: &mut u64) -> Result<String> {
    let name = name_of(path);
    let too_large = || format!("{name} is too large: at most {} MiB more can be read", *allowance >> 20);
    let source: Box<dyn Read> = if path == STANDARD_INPUT {
        Box::new(io::stdin())
    } else {
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        ensure!(file.metadata()?.len() <= *allowance, too_large());
        Box::new(file)
    };
    let mut bytes = Vec::new();
    source.take(*allowance + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    *allowance = allowance.checked_sub(bytes.len() as u64).with_context(too_large)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
