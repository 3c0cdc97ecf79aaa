//! An area chart for a terminal.

use std::fmt;

const WIDTH: usize = 72;
const HEIGHT: usize = 4;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Values over time, averaged into columns.
pub struct Chart {
    columns: Vec<f64>,
    /// The value at the top edge.
    pub top: f64,
}

impl Chart {
    /// A chart that is as high as its highest column.
    pub fn new(values: &[f64]) -> Self {
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        let columns: Vec<_> = values.chunks(values.len().div_ceil(WIDTH).max(1)).map(mean).collect();
        Self { top: columns.iter().copied().fold(1.0, f64::max).ceil(), columns }
    }

    /// The time axis under it.
    pub fn axis(&self, end: &str) -> String {
        format!("{:8}0{end:>width$}", "", width = self.columns.len().saturating_sub(1))
    }
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for row in (0..HEIGHT).rev() {
            let cell = |value: &f64| {
                let eighths = (value / self.top * (8 * HEIGHT) as f64).ceil() as usize;
                EIGHTHS[eighths.saturating_sub(8 * row).min(8)]
            };
            let label = if row == HEIGHT - 1 { self.top.to_string() } else { String::new() };
            writeln!(f, "{label:>6} │{}", self.columns.iter().map(cell).collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
