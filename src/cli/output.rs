//! Standard output, and plain tables on it.

use std::io::{self, ErrorKind, Write};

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
