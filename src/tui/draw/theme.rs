//! The look that the screens share. It keeps to the terminal's own palette, so it suits light and
//! dark themes, and every verdict has a sign as well as a colour.

use ratatui::{
    prelude::*,
    widgets::{Block, BorderType, Cell, Padding, Row},
};

use crate::{analysis::Verdict, present, text};

pub const ACCENT: Color = Color::Cyan;
pub const PROVED: Color = Color::Cyan;
pub const WITNESSED: Color = Color::Magenta;

pub fn sign(verdict: Option<Verdict>) -> (&'static str, Style) {
    match verdict {
        Some(Verdict::Pass) => ("✓", Style::new().green()),
        Some(Verdict::Fail) => ("✗", Style::new().red().bold()),
        Some(Verdict::Undecided) => ("?", Style::new().yellow().bold()),
        Some(Verdict::Error) => ("!", Style::new().magenta().bold()),
        None => ("·", Style::new().dim()),
    }
}

/// At most 11 columns.
pub fn badge(verdict: Option<Verdict>) -> Span<'static> {
    let (sign, style) = sign(verdict);
    Span::styled(format!("{sign} {}", present::word(verdict)), style)
}

pub fn panel(title: &str) -> Block<'static> {
    let title = format!(" {} ", text::printable(title)).bold().not_dim();
    let frame = Block::bordered().border_type(BorderType::Rounded).border_style(Style::new().dim());
    frame.title(title).padding(Padding::horizontal(1))
}

/// A remark for the right of a panel's border.
pub fn aside(remark: &str) -> Line<'static> {
    Line::from(if remark.is_empty() { String::new() } else { format!(" {} ", text::printable(remark)) }).right_aligned()
}

pub fn right<'a>(content: impl Into<Line<'a>>) -> Cell<'a> {
    content.into().right_aligned().into()
}

/// The first `words` columns are aligned to the left, and the rest to the right.
pub fn headings<'a>(names: impl IntoIterator<Item = &'a str>, words: usize) -> Row<'a> {
    let cell = |(column, name): (usize, &'a str)| if column < words { name.into() } else { right(name) };
    Row::new(names.into_iter().enumerate().map(cell)).dim()
}

/// The mark of the row under the cursor, for a first column of one character.
pub fn cursor<'a>(cells: impl IntoIterator<Item = Cell<'a>>, is_selected: bool) -> Row<'a> {
    let mark = Cell::from(if is_selected { "▸".fg(ACCENT) } else { "".into() });
    let row = Row::new([mark].into_iter().chain(cells));
    if is_selected { row.bold() } else { row }
}

/// A bar of `width` columns, filled to `share` in eighths of one. Anything above zero shows.
pub fn bar(share: f64, width: usize) -> String {
    let eighths = (share.clamp(0.0, 1.0) * 8.0 * width as f64).ceil() as usize;
    let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    format!("{bar:width$}")
}
