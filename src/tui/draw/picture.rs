//! A job's image in half blocks, with its region marked.

use ratatui::{
    Frame,
    prelude::*,
    widgets::{Padding, Paragraph, Wrap},
};

use super::theme::{self};
use crate::{dataset::Pixels, present::Case};

const MARK: [u8; 3] = [255, 0, 255];
/// The rows under the image that are kept for arrows.
const ARROWS: u16 = 1;

/// An image at the size at which it is shown: two dots to a cell, one above the other.
struct Dots<'a> {
    case: &'a Case<'a>,
    /// In channel, row, column order.
    pixels: Vec<u8>,
    /// Rows, then columns.
    size: [usize; 2],
}

impl<'a> Dots<'a> {
    fn new(case: &'a Case, room: Size) -> Self {
        let shape = case.plan.dataset.shape();
        let pixels = match case.plan.dataset.read(case.job.image) {
            Err(_) => vec![0; shape.len()],
            Ok(Pixels::Bytes(pixels)) => pixels,
            Ok(Pixels::Floats(values)) => {
                let [low, high] = [f32::min, f32::max].map(|pick| values.iter().copied().reduce(pick).unwrap_or(0.0));
                values.iter().map(|value| (255.0 * (value - low) / (high - low)) as u8).collect()
            }
        };
        let scale = (f64::from(room.width) / shape.width as f64).min(f64::from(2 * room.height) / shape.height as f64);
        let scale = if scale > 1.0 { scale.floor() } else { scale };
        Self { case, pixels, size: [shape.height, shape.width].map(|side| ((side as f64 * scale) as usize).max(1)) }
    }

    /// The first and the last dot of the region along an axis.
    fn region(&self, axis: usize) -> [usize; 2] {
        let (shape, patch) = (self.case.plan.dataset.shape(), self.case.patch());
        let side = [shape.height, shape.width][axis];
        [patch.at[axis] * self.size[axis] / side, ((patch.at[axis] + patch.size[axis]) * self.size[axis] - 1) / side]
    }

    /// Whether a dot lies in the region, or within `margin` dots of it.
    fn is_near_region(&self, dot: [usize; 2], margin: usize) -> bool {
        (0..2).all(|axis| {
            let [first, last] = self.region(axis);
            first <= dot[axis] + margin && dot[axis] <= last + margin
        })
    }

    fn colour(&self, [row, column]: [usize; 2]) -> [u8; 3] {
        let shape = self.case.plan.dataset.shape();
        let pixel = row * shape.height / self.size[0] * shape.width + column * shape.width / self.size[1];
        [0, 1, 2].map(|channel| self.pixels[if shape.channels >= 3 { channel } else { 0 } * shape.pixels() + pixel])
    }

    /// A ring of dots outside the region leaves the region itself to be seen.
    fn paint(&self, cell: &mut ratatui::buffer::Cell, [row, column]: [usize; 2], has_colour: bool) {
        let dots = [[row, column], [(row + 1).min(self.size[0] - 1), column]];
        let is_ring = |dot| self.is_near_region(dot, 1) && !self.is_near_region(dot, 0);
        if has_colour {
            let [top, bottom] = dots.map(|dot| if is_ring(dot) { MARK } else { self.colour(dot) });
            cell.set_char('▀').set_fg(top.into()).set_bg(bottom.into());
        } else if dots.into_iter().any(is_ring) {
            cell.set_char('+');
        } else {
            let brightness: usize = dots.into_iter().flat_map(|dot| self.colour(dot)).map(usize::from).sum();
            cell.set_char([' ', '░', '▒', '▓', '█'][brightness * 5 / (6 * 256)]);
        }
    }
}

pub fn draw(frame: &mut Frame, area: Rect, case: &Case, has_colour: bool) {
    let panel = theme::panel(&format!("Image {}", case.image())).padding(Padding::ZERO);
    let inner = panel.inner(area);
    frame.render_widget(panel, area);
    let dots = Dots::new(case, Size::new(inner.width, inner.height.saturating_sub(ARROWS)));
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
    // Arrows on the border and under the image point at the region, which may be one dot.
    let ([top, bottom], [left, right]) = (dots.region(0), dots.region(1));
    let rows = (top / 2..=bottom / 2).map(|row| (Position::new(area.right() - 1, image.y + row as u16), '◂'));
    let columns = (left..=right).map(|column| (Position::new(image.x + column as u16, image.bottom()), '▴'));
    for (place, arrow) in rows.chain(columns).filter(|&(place, _)| area.contains(place)) {
        buffer[place].set_char(arrow).set_style(Style::new().magenta().not_dim());
    }
    let caption = Rect { y: image.bottom() + ARROWS, ..inner }.intersection(inner).inner(Margin::new(1, 0));
    frame.render_widget(Paragraph::new(case.region()).wrap(Wrap { trim: true }), caption);
}
