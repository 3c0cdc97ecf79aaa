//! Keeps the manual's pages on flags and settings true.

use std::fs;

use tempfile::TempDir;
use toml::Table;

use crate::{output_of, tidewater};

fn page(name: &str) -> String {
    fs::read_to_string(format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"))).expect("the page exists")
}

/// The settings in effect with this file.
fn settings(format: &str, text: &str) -> Table {
    let folder = TempDir::new().expect("a folder");
    let name = format!("sample.{format}");
    fs::write(folder.path().join(&name), text).expect("a file");
    output_of(tidewater(&["config", "--config", &name]).current_dir(&folder)).parse().expect("TOML")
}

/// The cells of a page's rows that begin with code, without their backticks.
fn rows(page: &str) -> Vec<Vec<&str>> {
    let rows = page.lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| row.split('|').skip(1).map(|cell| cell.trim().trim_matches('`')).collect()).collect()
}

#[test]
fn the_flag_table_is_current() {
    assert!(page("flags.md") == output_of(&mut tidewater(&["flags"])), "run: cargo run -- flags > docs/flags.md");
}

#[test]
fn every_flag_that_sets_a_key_reaches_it() {
    let page = page("flags.md");
    let mut tried = 0;
    for row in rows(&page) {
        let Some(key) = row[2].strip_prefix("Sets `").and_then(|rest| rest.split('`').next()) else { continue };
        let flag = row[0].split('`').next().unwrap();
        let output = tidewater(&["config", &format!("{flag}=1")]).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!error.contains("unknown key") && !error.contains(": expected "), "{flag} does not fit {key}: {error}");
        tried += 1;
    }
    assert!(tried > 70, "only {tried} rows were found");
}

fn dotted_keys(prefix: &str, value: &serde_json::Value) -> Vec<String> {
    match value.as_object().filter(|section| !section.is_empty() && !section.contains_key("min")) {
        Some(section) => {
            section.iter().flat_map(|(key, value)| dotted_keys(&format!("{prefix}.{key}"), value)).collect()
        }
        None => vec![prefix.trim_start_matches('.').to_owned()],
    }
}

#[test]
fn every_key_is_listed_with_its_default() {
    let page = page("settings.md");
    let rows = rows(page.split_once("## The process").unwrap().1);
    let stated: Vec<_> =
        rows.iter().filter(|row| row[1] != "unset").map(|row| format!("{} = {}", row[0], row[1])).collect();
    assert_eq!(settings("toml", &stated.join("\n")), settings("toml", ""));

    let defaults = serde_json::from_str(&output_of(&mut tidewater(&["config", "-o", "json"]))).unwrap();
    let mut unlisted = dotted_keys("", &defaults);
    unlisted.retain(|key| rows.iter().all(|row| row[0] != key));
    assert_eq!(unlisted, ["providers"], "docs/settings.md lacks keys");
}

#[test]
fn the_sample_files_are_valid() {
    let page = page("settings.md");
    for format in ["toml", "yaml"] {
        let sample = page.split(&format!("```{format}\n")).nth(1).and_then(|rest| rest.split("```").next()).unwrap();
        assert!(!settings(format, sample)["providers"].as_table().unwrap().is_empty());
    }
}

#[test]
fn help_is_short_and_completions_know_the_flags() {
    let help = output_of(&mut tidewater(&["--help"]));
    assert!(help.lines().count() < 40 && help.find("check") < help.find("--nodes"), "{help}");
    assert!(output_of(&mut tidewater(&["completions", "bash"])).contains("--scale-down-unneeded-time"));
}

#[test]
fn a_time_may_be_written_without_quotes() {
    let quoted = settings("toml", "rotation.created_before = \"2027-01-04T09:00:00Z\"");
    assert_eq!(settings("toml", "rotation.created_before = 2027-01-04T10:00:00+01:00"), quoted);
    assert_eq!(settings("yaml", "rotation: {created_before: 2027-01-04T09:00:00Z}"), quoted);
}
