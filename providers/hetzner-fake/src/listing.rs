//! Filters, label selectors and pages.

use serde_json::{Value, json};

use crate::Request;

/// Whether an entry passes the request's filters.
pub fn passes(request: &Request, entry: &Value) -> bool {
    let has_wanted = |field: &str| {
        let wanted = request.values(field);
        wanted.is_empty() || wanted.contains(&entry[field].to_string().trim_matches('"'))
    };
    ["id", "name", "status", "type", "architecture"].into_iter().all(has_wanted)
        && request.values("label_selector").iter().all(|selector| selects(selector, &entry["labels"]))
}

fn selects(selector: &str, labels: &Value) -> bool {
    let mut in_set = false;
    let ends_term = |character| {
        in_set = character == '(' || (in_set && character != ')');
        character == ',' && !in_set
    };
    selector.split(ends_term).map(str::trim).filter(|term| !term.is_empty()).all(|term| holds(term, labels))
}

fn holds(term: &str, labels: &Value) -> bool {
    for (operator, wanted) in [(" notin ", false), (" in ", true), ("!=", false), ("==", true), ("=", true)] {
        if let Some((key, values)) = term.split_once(operator) {
            let mut values = values.trim().trim_matches(['(', ')']).split(',');
            return values.any(|value| labels[key.trim()] == value.trim()) == wanted;
        }
    }
    match term.strip_prefix('!') {
        Some(key) => labels[key].is_null(),
        None => !labels[term].is_null(),
    }
}

/// The page that the request asks for, out of entries that come oldest first.
pub fn page<T>(request: &Request, collection: &str, mut entries: Vec<T>, render: impl Fn(T) -> Value) -> Value {
    if request.values("sort").first().is_some_and(|order| order.ends_with(":desc")) {
        entries.reverse();
    }
    let number = |key| request.values(key).first().and_then(|text| text.parse::<usize>().ok());
    let (page, size) = (number("page").unwrap_or(1).max(1), number("per_page").unwrap_or(25).clamp(1, 50));
    let last = entries.len().div_ceil(size).max(1);
    let pagination = json!({
        "page": page, "per_page": size, "last_page": last, "total_entries": entries.len(),
        "next_page": (page < last).then_some(page + 1),
    });
    let shown: Value = entries.into_iter().skip((page - 1) * size).take(size).map(render).collect();
    json!({collection: shown, "meta": {"pagination": pagination}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_take_every_documented_form() {
        let labels = json!({"os": "talos", "pool": "b"});
        for selector in ["", "os", "!gpu", "os=talos", "os==talos,pool in (a, b)", "os!=suse", "pool notin (a,c)"] {
            assert!(selects(selector, &labels), "{selector}");
        }
        for selector in ["gpu", "!os", "os=suse", "pool in (a,c),os", "os!=talos", "pool notin (a,b)"] {
            assert!(!selects(selector, &labels), "{selector}");
        }
    }
}
