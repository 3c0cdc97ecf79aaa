//! Naming an object that cannot be decoded, however large it is.

use serde_json::Value;
use tidewater_sim::Key;

use super::http::Failure;

/// In bytes. Longer than any name or version.
const LONGEST_STRING: usize = 512;
/// An outline holds a few dozen short fields. One that outgrows this is of no Kubernetes object.
const LARGEST_OUTLINE: usize = 1 << 20;
/// In bytes. A decoder's error may quote a value of any length.
const LONGEST_CAUSE: usize = 300;

/// The top levels of a JSON object, copied as it streams by. Deeper values and long strings are left empty.
pub(super) struct Outline {
    levels: usize,
    text: Vec<u8>,
    depth: usize,
    /// Inside a string, where in `text` its content begins.
    string: Option<usize>,
    is_escaped: bool,
}

impl Outline {
    /// For an object, which is named in `metadata` and placed in `spec`.
    pub fn of_object() -> Self {
        Self { levels: 2, text: Vec::new(), depth: 0, string: None, is_escaped: false }
    }

    /// For a watch event, which holds its object a level down.
    pub fn of_event() -> Self {
        Self { levels: 3, ..Self::of_object() }
    }

    /// Takes the next bytes. If the object ends among them, returns how many of them were its own.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<usize> {
        bytes.iter().position(|byte| self.step(*byte)).map(|last| last + 1)
    }

    /// Returns whether this byte ends the object.
    fn step(&mut self, byte: u8) -> bool {
        match (self.string, byte) {
            (Some(start), b'"') if !self.is_escaped => {
                if self.text.len() - start >= LONGEST_STRING {
                    self.text.truncate(start);
                }
                self.string = None;
                self.keep(byte);
            }
            (Some(start), _) => {
                self.is_escaped = byte == b'\\' && !self.is_escaped;
                if self.text.len() - start < LONGEST_STRING {
                    self.keep(byte);
                }
            }
            (None, b'"') => {
                self.keep(byte);
                self.string = Some(self.text.len());
            }
            (None, b'{' | b'[') => {
                self.keep(byte);
                self.depth += 1;
            }
            (None, b'}' | b']') => {
                self.depth = self.depth.saturating_sub(1);
                self.keep(byte);
                return self.depth == 0;
            }
            (None, _) => self.keep(byte),
        }
        false
    }

    fn keep(&mut self, byte: u8) {
        if self.depth <= self.levels && self.text.len() < LARGEST_OUTLINE {
            self.text.push(byte);
        }
    }

    /// The outline as JSON, or null if it is none.
    pub fn finish(self) -> Value {
        serde_json::from_str(&String::from_utf8_lossy(&self.text)).unwrap_or_default()
    }
}

/// An object that cannot be decoded.
#[derive(Debug)]
pub(super) struct Undecodable {
    pub key: Key,
    pub version: String,
    /// Its `spec.nodeName`.
    pub node: Option<String>,
    pub cause: String,
}

impl Undecodable {
    /// Fails if the outline has no name, since only what can be named can be set aside.
    pub fn new(outline: &Value, cause: &str) -> Result<Self, Failure> {
        let (meta, cause) = (&outline["metadata"], cause[..cause.floor_char_boundary(LONGEST_CAUSE)].to_owned());
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let Some(name) = text(&meta["name"]) else {
            return Err(Failure::new(format!("cannot decode the API server's reply: {cause}")));
        };
        Ok(Self {
            key: Key::new(text(&meta["namespace"]).unwrap_or_default(), name),
            version: text(&meta["resourceVersion"]).unwrap_or_default(),
            node: text(&outline["spec"]["nodeName"]),
            cause,
        })
    }
}

impl From<Undecodable> for Failure {
    fn from(object: Undecodable) -> Self {
        Self::new(format!("cannot decode {}: {}", object.key, object.cause))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

        #[test]
        fn no_text_and_no_split_hides_an_objects_name_or_end(noise in r#"[\\"{}\[\]é\na]{0,700}"#, split in 1..64usize) {
            let object = json!({
                "metadata": {"annotations": {&noise: [&noise]}, "generateName": noise, "name": "web"},
                "spec": {"containers": [{"nodeName": noise}], "hostname": noise, "nodeName": "a"},
            });
            let (text, mut outline) = (format!("{object},{{}}"), Outline::of_object());
            let mut chunks = text.as_bytes().chunks(split).enumerate();
            let end = chunks.find_map(|(index, chunk)| Some(index * split + outline.feed(chunk)?));
            prop_assert_eq!(end, Some(text.len() - 3));
            let named = Undecodable::new(&outline.finish(), "").unwrap();
            prop_assert_eq!((named.key, named.node), (Key::new("", "web"), Some("a".to_owned())));
        }
    }
}
