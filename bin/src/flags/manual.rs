//! The table as people see it: in the manual, in `--help` and in shell completions.

use clap::{Arg, ArgAction};

use super::{Fate, Flag, Kind, TABLE, all};

const INTRODUCTION: &str = "\
# Flags

<!-- Generated from bin/src/flags/table.rs by `tidewater flags > docs/flags.md`. -->

Tidewater knows every flag of Cluster Autoscaler 1.36, and those removed since 1.31. A flag that is given means what it
means there, and overrides the environment and the settings file. [Settings](settings.md) explains each key and gives
its default. Flags without effect are named in one log line at start.

| Syntax | Rule |
|---|---|
| Values | `--name=value` or `--name value`. `_` in a name is `-`. The last value wins, except in lists. |
| Switches | `--name` or `--name=false`. As in Go, `--name false` means true; Tidewater warns of it. |
| Verbosity | `--v=4`, `-v=4`, `-v 4` or `-v4`. |
| Durations | `10s`, `15m0s`, `1.5h` or `0`. |
";

/// The flags that `--help` shows: name, value and meaning.
const COMMON: [(&str, &str, &str); 9] = [
    ("config", "FILE", "The settings file: TOML, YAML or JSON"),
    ("cloud-provider", "TYPE", "A provider set up as in Cluster Autoscaler: hetzner, aws or externalgrpc"),
    ("nodes", "GROUP", "One of its groups, such as 0:10:cx33:fsn1:workers; repeat for more"),
    ("kubeconfig", "FILE", "The cluster, if not the one that this pod or kubectl is in"),
    ("dry-run", "", "Plan, but change nothing in the cluster or the cloud"),
    ("consolidate", "", "Replace nodes by cheaper ones"),
    ("max-monthly-price", "AMOUNT", "Buy nothing that takes the groups past this price"),
    ("address", "HOST:PORT", "Where /metrics and /health-check are served [default: :8085]"),
    ("dashboard-address", "HOST:PORT", "Where the dashboard is served [default: 127.0.0.1:8087]"),
];

/// The manual's page, as Markdown.
pub fn manual_page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for (heading, rows) in TABLE {
        page += &format!("\n## {heading}\n\n| Flag | Takes | Fate |\n|---|---|---|\n");
        for flag in *rows {
            let names: Vec<_> = flag.names.split(' ').map(|name| format!("`--{name}`")).collect();
            page += &format!("| {} | {} | {} |\n", names.join(", "), takes(flag.kind), fate(flag));
        }
    }
    page
}

fn takes(kind: Kind) -> &'static str {
    match kind {
        Kind::Switch => "switch",
        Kind::Integer => "integer",
        Kind::Number => "number",
        Kind::Duration => "duration",
        Kind::Text => "value",
        Kind::Repeated => "value, repeatable",
        Kind::List => "comma list",
    }
}

fn fate(flag: &Flag) -> String {
    match flag.fate {
        Fate::Sets(key) => format!("Sets `{key}`"),
        Fate::Converts(key, _, how) => format!("Sets `{key}`: {how}"),
        Fate::Read(effect) => format!("Honoured: {effect}"),
        Fate::Inert(why) => format!("No effect: {why}"),
        Fate::Only("", why) => format!("**Refused** unless empty: {why}"),
        Fate::Only(allowed, why) => format!("**Refused** unless `{allowed}`: {why}"),
    }
}

/// The flags that have an effect, or only the common ones, for clap to show. Clap never parses them.
pub fn as_arguments(only_common: bool) -> Vec<Arg> {
    let argument = |name: &'static str, is_switch: bool| {
        let action = if is_switch { ArgAction::SetTrue } else { ArgAction::Set };
        Arg::new(format!("--{name}")).long(name).action(action).help_heading("Settings")
    };
    if only_common {
        let common = COMMON.iter().map(|(name, value, help)| match *value {
            "" => argument(name, true).help(help),
            _ => argument(name, false).value_name(value).help(help),
        });
        return common.collect();
    }
    let effective = all().filter(|(_, flag)| !matches!(flag.fate, Fate::Inert(_) | Fate::Only(..)));
    effective.map(|(name, flag)| argument(name, flag.kind == Kind::Switch).help(fate(flag).replace('`', ""))).collect()
}
