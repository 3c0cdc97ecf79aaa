//! What an installation is made of: the chart, and the program as an operator meets it.

mod alerts;
mod chart;
mod program;
