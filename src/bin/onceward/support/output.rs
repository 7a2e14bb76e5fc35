//! What a verb prints: JSON for programs, aligned text for people.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use serde_json::Value;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON in place of text
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    pub fn print(self, value: &Value, as_text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = if self.json { format!("{value:#}") } else { as_text() };
        write(format!("{}\n", text.trim_end()).as_bytes())
    }
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn write(bytes: &[u8]) -> anyhow::Result<()> {
    match std::io::stdout().write_all(bytes) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Aligns the columns. Every line ends with a newline.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// A value as one cell. Control characters are spelled out, so that nothing a server says can steer the terminal.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) if !text.contains(char::is_control) => text.clone(),
        other => other.to_string(),
    }
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// The two largest units, such as `3h 12m`.
pub fn span(span: Duration) -> String {
    let exact = humantime::format_duration(Duration::from_secs(span.as_secs())).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
