//! Reads a CSV file by the names in its header.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use csv::{ByteRecord, ReaderBuilder, Trim};

const MOST_BYTES: u64 = 100 << 20;
const MOST_ROWS: usize = 500_000;
/// Of a user's text, in a message.
const MOST_QUOTED: usize = 120;

/// A row under its header.
pub struct Row<'a> {
    columns: &'a [String],
    record: &'a ByteRecord,
}

/// Converts every row that is not blank. Of the columns that are `used`, the first `required` must be there.
pub fn read<T>(
    path: &Path,
    used: &[&str],
    required: usize,
    convert: impl Fn(&Row) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MOST_BYTES, "it is larger than {} MiB", MOST_BYTES >> 20);
        ensure!(!bytes.contains(&0), "it is not UTF-8 text: save it as \"CSV UTF-8\"");
        parse(&bytes, used, required, convert)
    };
    read().with_context(|| path.display().to_string())
}

fn parse<T>(
    bytes: &[u8],
    used: &[&str],
    required: usize,
    convert: impl Fn(&Row) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let mut reader = ReaderBuilder::new().has_headers(false).flexible(true).trim(Trim::All).from_reader(bytes);
    let is_comment = |record: &ByteRecord| record.get(0).is_some_and(|first| first.starts_with(b"#"));
    let is_skipped = |record: &ByteRecord| record.iter().all(<[u8]>::is_empty) || is_comment(record);
    let mut records = reader.byte_records().filter(|record| !record.as_ref().is_ok_and(is_skipped));
    let columns = header(&records.next().context("it is empty")??, used, required)?;
    let mut rows = Vec::new();
    for record in records {
        let record = record?;
        let row = || {
            // Spreadsheets pad rows and headers with empty fields.
            let is_whole = record.iter().skip(columns.len()).all(<[u8]>::is_empty)
                && columns.iter().skip(record.len()).all(String::is_empty);
            ensure!(is_whole, "it has {} fields, and the header has {}", record.len(), columns.len());
            ensure!(
                !record.iter().any(|field| field.eq_ignore_ascii_case(b"total")),
                "it is a row of totals: delete it"
            );
            convert(&Row { columns: &columns, record: &record })
        };
        rows.push(row().with_context(|| format!("line {}", line_of(&record, bytes)))?);
        ensure!(rows.len() <= MOST_ROWS, "it has more than {MOST_ROWS} rows");
    }
    ensure!(!rows.is_empty(), "it has a header and no rows");
    Ok(rows)
}

fn header(record: &ByteRecord, used: &[&str], required: usize) -> anyhow::Result<Vec<String>> {
    let name = |field| String::from_utf8_lossy(field).trim().to_lowercase().replace([' ', '-'], "_");
    let columns: Vec<_> = record.iter().map(name).collect();
    for (place, wanted) in used.iter().enumerate() {
        let count = columns.iter().filter(|column| column == wanted).count();
        ensure!(count <= 1, "its header has the column {wanted} twice");
        ensure!(
            count == 1 || place >= required,
            "its first line must name the columns {}, separated by commas, but {wanted} is not in {}",
            used[..required].join(", "),
            quoted(&columns.join(","))
        );
    }
    Ok(columns)
}

/// The reader places a record before the line ends that precede it.
fn line_of(record: &ByteRecord, bytes: &[u8]) -> u64 {
    record.position().map_or(0, |position| {
        let skipped = bytes.iter().skip(position.byte() as usize).take_while(|byte| matches!(byte, b'\r' | b'\n'));
        position.line() + skipped.filter(|byte| **byte == b'\n').count() as u64
    })
}

fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(MOST_QUOTED).collect::<String>())
}

impl Row<'_> {
    /// A column's value, unless it is empty or there is no such column. `form` says what it should look like.
    pub fn optional<T: FromStr>(&self, column: &str, form: &str) -> anyhow::Result<Option<T>> {
        let field = self.columns.iter().position(|name| name == column).and_then(|place| self.record.get(place));
        let Some(text) = field.filter(|field| !field.is_empty()).map(String::from_utf8_lossy) else { return Ok(None) };
        text.trim().parse().map(Some).map_err(|_| anyhow!("{column} is {}, but must be {form}", quoted(&text)))
    }

    /// The same for a whole number.
    pub fn optional_number(&self, column: &str) -> anyhow::Result<Option<u32>> {
        self.optional(column, "a whole number in plain digits, at most 4294967295")
    }

    /// A whole number that must be there.
    pub fn number(&self, column: &str) -> anyhow::Result<u32> {
        self.optional_number(column)?.with_context(|| format!("{column} is empty"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Result<Vec<(u32, Option<u32>)>, String> {
        let convert = |row: &Row| Ok((row.number("cpu_milli")?, row.optional_number("gpu")?));
        parse(text.as_bytes(), &["cpu_milli", "gpu"], 1, convert).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for text in [
            "cpu_milli,gpu\n5,1\n6,",
            "\u{feff}CPU Milli, GPU\r\n\"5\", 1\r\n,\r\n6,\r\n\r\n",
            "# exported, by hand\nnote,gpu,cpu_milli,\n\"a,b\",1,5\n,,6,",
        ] {
            assert_eq!(pairs(text), Ok(vec![(5, Some(1)), (6, None)]), "{text:?}");
        }
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        for (text, message) in [
            ("", "empty"),
            ("cpu_milli;gpu\n5;1", "separated by commas"),
            ("cpu_milli,gpu,GPU\n5,1,2", "gpu twice"),
            ("cpu_milli,gpu\r\n\r\n5,1\r\n1.500,1", "line 4: cpu_milli is \"1.500\""),
            ("cpu_milli,gpu\n1,500,1", "line 2: it has 3 fields"),
            ("name,cpu_milli\na,5\nTotal,5", "line 3: it is a row of totals"),
            ("cpu_milli,gpu\n1", "line 2: it has 1 fields"),
        ] {
            assert!(pairs(text).unwrap_err().contains(message), "{text:?}: {:?}", pairs(text));
        }
    }
}
