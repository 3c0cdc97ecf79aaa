//! Suggestions for mistyped names.

/// The candidate that `written` most likely stands for, if any is close.
pub fn nearest<'a>(written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    let written = letters(written);
    let distances = candidates.into_iter().filter_map(|candidate| {
        let (known, tolerance) = (letters(candidate), candidate.len().div_ceil(4));
        let comparable = known.len().abs_diff(written.len()) <= tolerance;
        let distance = comparable.then(|| strsim::osa_distance(&written, &known))?;
        (distance <= tolerance).then_some((distance, candidate))
    });
    distances.min().map(|(_, candidate)| candidate)
}
