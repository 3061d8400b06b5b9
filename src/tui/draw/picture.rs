//! A picture in half blocks, with a part of it marked.

use ratatui::{
    Frame,
    prelude::*,
    widgets::{Padding, Paragraph, Wrap},
};

use super::theme;
use crate::{present::Picture, text, tui::detail::Mark};

const RING: [u8; 3] = [255, 0, 255];
/// The rows under the image that are kept for arrows.
const ARROWS: u16 = 1;

/// An image at the size at which it is shown: two dots to a cell, one above the other.
struct Dots<'a> {
    picture: &'a Picture,
    mark: Option<Mark>,
    /// Rows, then columns.
    size: [usize; 2],
}

impl<'a> Dots<'a> {
    fn new(picture: &'a Picture, mark: Option<Mark>, room: Size) -> Self {
        let shape = picture.shape;
        let scale = (f64::from(room.width) / shape.width as f64).min(f64::from(2 * room.height) / shape.height as f64);
        let scale = if scale > 1.0 { scale.floor() } else { scale };
        Self { picture, mark, size: [shape.height, shape.width].map(|side| ((side as f64 * scale) as usize).max(1)) }
    }

    /// The first and the last marked dot along an axis.
    fn marked(&self, axis: usize) -> Option<[usize; 2]> {
        let (Mark { at, size }, side) = (self.mark?, [self.picture.shape.height, self.picture.shape.width][axis]);
        Some([at[axis] * self.size[axis] / side, ((at[axis] + size[axis]) * self.size[axis] - 1) / side])
    }

    /// Whether a dot is marked, or within `margin` dots of one that is.
    fn is_near_mark(&self, dot: [usize; 2], margin: usize) -> bool {
        (0..2).all(|axis| {
            self.marked(axis).is_some_and(|[first, last]| first <= dot[axis] + margin && dot[axis] <= last + margin)
        })
    }

    fn colour(&self, dot: [usize; 2]) -> [u8; 3] {
        self.picture.colour(dot, self.size)
    }

    /// A ring of dots around the marked ones leaves those to be seen.
    fn paint(&self, cell: &mut ratatui::buffer::Cell, [row, column]: [usize; 2], has_colour: bool) {
        let dots = [[row, column], [(row + 1).min(self.size[0] - 1), column]];
        let is_ring = |dot| self.is_near_mark(dot, 1) && !self.is_near_mark(dot, 0);
        if has_colour {
            let [top, bottom] = dots.map(|dot| if is_ring(dot) { RING } else { self.colour(dot) });
            cell.set_char('▀').set_fg(top.into()).set_bg(bottom.into());
        } else if dots.into_iter().any(is_ring) {
            cell.set_char('+');
        } else {
            let brightness: usize = dots.into_iter().flat_map(|dot| self.colour(dot)).map(usize::from).sum();
            cell.set_char([' ', '░', '▒', '▓', '█'][brightness * 5 / (6 * 256)]);
        }
    }
}

pub struct Panel<'a> {
    pub title: String,
    pub picture: Option<&'a Picture>,
    pub mark: Option<Mark>,
    pub caption: String,
}

pub fn draw(frame: &mut Frame, area: Rect, Panel { title, picture, mark, caption }: Panel, has_colour: bool) {
    let panel = theme::panel(&title).padding(Padding::ZERO);
    let inner = panel.inner(area);
    frame.render_widget(panel, area);
    let Some(picture) = picture else { return };
    let dots = Dots::new(picture, mark, Size::new(inner.width, inner.height.saturating_sub(ARROWS)));
    let (width, height) = (dots.size[1] as u16, dots.size[0].div_ceil(2) as u16);
    let image = Rect::new(inner.x + inner.width.saturating_sub(width) / 2, inner.y, width, height).intersection(inner);
    let buffer = frame.buffer_mut();
    for place in image.positions() {
        dots.paint(
            &mut buffer[place],
            [2 * usize::from(place.y - image.y), usize::from(place.x - image.x)],
            has_colour,
        );
    }
    // Arrows on the border and under the image point at the mark, which may be one dot.
    let [rows, columns] = [0, 1].map(|axis| dots.marked(axis).into_iter());
    let rows = rows.flat_map(|[top, bottom]| top / 2..=bottom / 2);
    let rows = rows.map(|row| (Position::new(area.right() - 1, image.y + row as u16), '◂'));
    let columns = columns.flat_map(|[left, right]| left..=right);
    let columns = columns.map(|column| (Position::new(image.x + column as u16, image.bottom()), '▴'));
    for (place, arrow) in rows.chain(columns).filter(|&(place, _)| area.contains(place)) {
        buffer[place].set_char(arrow).set_style(Style::new().magenta().not_dim());
    }
    let below = Rect { y: image.bottom() + ARROWS, ..inner }.intersection(inner).inner(Margin::new(1, 0));
    frame.render_widget(Paragraph::new(text::printable(&caption)).wrap(Wrap { trim: true }), below);
}
