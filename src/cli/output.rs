//! Standard output, and plain tables on it.

use std::io::{self, ErrorKind, Write};

use unicode_width::UnicodeWidthStr;

use crate::text;

/// Standard output that discards what is written once its reader has gone, so that a closed pipe
/// neither stops a command nor changes its exit status.
pub struct Stdout;

fn unless_closed<T>(result: io::Result<T>, discarded: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(discarded),
        result => result,
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

/// Writes rows in aligned columns, the first `words` of them to the left and the rest to the right.
pub fn table(out: &mut dyn Write, rows: &[Vec<String>], words: usize) -> io::Result<()> {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| text::printable(cell)).collect()).collect();
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    for row in &rows {
        let mut line = String::new();
        for (column, cell) in row.iter().enumerate() {
            let padding = " ".repeat(widths[column] - cell.width());
            line += &if column < words { format!("  {cell}{padding}") } else { format!("  {padding}{cell}") };
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
