//! Turns flags into settings.

use serde_json::{Map, Value, json};

use super::{Fate, Flags, texts};

/// A value that a flag gives to a setting. Null unsets it.
pub struct Assignment {
    pub flag: &'static str,
    pub key: &'static str,
    pub value: Value,
}

impl Flags {
    /// What the flags set. Those that are refused or malformed are added to `problems`.
    pub fn assignments(&self, problems: &mut Vec<String>) -> Vec<Assignment> {
        let mut assignments = self.implied();
        for (&flag, (row, value)) in &self.given {
            match row.fate {
                Fate::Sets(key) => assignments.push(Assignment { flag, key, value: value.clone() }),
                Fate::Converts(key, convert, _) => match convert(value) {
                    Ok(value) => assignments.push(Assignment { flag, key, value }),
                    Err(problem) => problems.push(format!("--{flag}: {problem}")),
                },
                Fate::Only(allowed, why) => {
                    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    problems.extend((text != allowed).then(|| format!("--{flag}={text} is refused: {why}")));
                }
                Fate::Read(_) | Fate::Inert(_) => {}
            }
        }
        if self.switch("logtostderr") == Some(false) && self.text("log-file").or(self.text("log-dir")).is_some() {
            problems.push("--logtostderr=false is refused with a log file: the log goes to standard error".to_owned());
        }
        assignments
    }

    /// What flags mean in Cluster Autoscaler beyond their own setting.
    fn implied(&self) -> Vec<Assignment> {
        let (mut implied, local) = (Vec::new(), "scale-down-delay-type-local");
        let mut imply = |flag, key, value: Value| {
            if self.value(flag).is_some() {
                implied.push(Assignment { flag, key, value });
            }
        };
        let scope = json!(if self.switch(local) == Some(true) { "group" } else { "cluster" });
        imply("scale-down-delay-after-add", "scale_down.delay_after_add_scope", scope.clone());
        let backoff = "initial-node-group-backoff-duration";
        imply(backoff, "scale_up.backoff.initial_for_shortages", json!(self.text(backoff)));
        imply(local, "scale_down.delay_after_add_scope", scope.clone());
        imply(local, "scale_down.delay_after_removal_scope", scope);
        implied
    }
}

type Converted = Result<Value, String>;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn positive(value: &Value) -> Option<i64> {
    value.as_i64().filter(|count| *count > 0)
}

pub fn unset_if_empty(value: &Value) -> Converted {
    Ok(if text(value).is_empty() { Value::Null } else { value.clone() })
}

pub fn unset_if_zero(value: &Value) -> Converted {
    Ok(positive(value).into())
}

/// For a limit that has a default, and so cannot be lifted by unsetting it.
pub fn largest_if_zero(value: &Value) -> Converted {
    Ok(positive(value).unwrap_or(u32::MAX.into()).into())
}

pub fn off_if_zero(value: &Value) -> Converted {
    Ok(positive(value).is_some().into())
}

pub fn seconds(value: &Value) -> Converted {
    Ok(format!("{value}s").into())
}

fn min_and_max(text: &str) -> Option<Value> {
    let (min, max) = text.split_once(':')?;
    // Go's numbers are wider, and people write a huge one for "no limit".
    let count = |text: &str| text.parse::<u64>().ok().map(|count| count.min(u32::MAX.into()));
    Some(json!({ "min": count(min)?, "max": count(max)? }))
}

pub fn bounds(value: &Value) -> Converted {
    min_and_max(text(value)).ok_or_else(|| format!("{value} is not MIN:MAX, such as 0:64"))
}

pub fn bounds_by_gpu(value: &Value) -> Converted {
    let limits = texts(value).into_iter().map(|limit| {
        let parsed = limit.split_once(':').and_then(|(gpu, bounds)| Some((gpu.to_owned(), min_and_max(bounds)?)));
        parsed.ok_or_else(|| format!("{limit:?} is not TYPE:MIN:MAX, such as nvidia-l4:0:8"))
    });
    limits.collect::<Result<Map<_, _>, _>>().map(Value::Object)
}

pub fn expanders(value: &Value) -> Converted {
    let names: Vec<_> = text(value).split(',').map(str::trim).collect();
    if names.contains(&"grpc") {
        return Err(
            "the grpc expander is refused: use priority, or build your own expander into the program".to_owned()
        );
    }
    Ok(names.into())
}

pub fn grace_tiers(value: &Value) -> Converted {
    let tier = |tier: &str| {
        let (priority, seconds) = tier.trim().split_once(':')?;
        let (priority, seconds) = (priority.parse::<i32>().ok()?, seconds.parse::<u32>().ok()?);
        Some(json!({ "priority": priority, "max_grace": format!("{seconds}s") }))
    };
    let tiers: Option<Value> = text(value).split_terminator(',').map(tier).collect();
    tiers.ok_or_else(|| format!("{value} is not PRIORITY:SECONDS,..., such as 10000:20,0:60"))
}
