//! A remedy in words, for the terminal and the report alike.

use bytesize::ByteSize;

use super::search::{LayerGain, Remedy};
use crate::text;

impl Remedy {
    pub const HEADINGS: [&'static str; 4] = ["Layer", "Mean discrepancy if kept", "Share that goes", "Extra size"];
    const MOST_SHOWN: usize = 20;

    /// What was measured.
    pub fn introduction(&self) -> String {
        format!(
            "Each layer was in turn replaced by the original's, in float and dense. This was measured, not proved, at the \
             witnesses of {}, where the mean discrepancy is {}.",
            text::counted(self.images, "image"),
            text::number(self.discrepancy)
        )
    }

    /// Under [`Self::HEADINGS`]: the layers that help most, and any other that is needed.
    pub fn rows(&self) -> Vec<[String; 4]> {
        let is_needed = |place: usize| self.enough.as_ref().is_some_and(|enough| enough.contains(&place));
        let shown = self.layers.iter().enumerate().filter(|&(place, _)| place < Self::MOST_SHOWN || is_needed(place));
        let row = |(_, layer): (usize, &LayerGain)| {
            let share = 1.0 - layer.discrepancy / self.discrepancy;
            let share = if share > 0.0 { text::percent(share) } else { "none".into() };
            [layer.name.clone(), text::number(layer.discrepancy), share, size(layer.bytes)]
        };
        shown.map(row).collect()
    }

    /// Which layers are enough. `quote` makes a name safe where the sentence is shown.
    pub fn conclusion(&self, quote: impl Fn(&str) -> String) -> String {
        let (worst, count) = (text::number(self.worst_left), self.layers.len());
        let Some(enough) = &self.enough else {
            let all = if count == 1 { "this layer".into() } else { format!("all {} layers", text::count(count)) };
            return format!(
                "Even keeping {all} does not meet the requirement at those witnesses: the worst discrepancy is then {worst}."
            );
        };
        let names: Vec<_> = enough.iter().map(|&place| quote(&self.layers[place].name)).collect();
        let bytes = size(enough.iter().map(|&place| self.layers[place].bytes).sum());
        format!(
            "The fewest layers that were found to meet the requirement at those witnesses are {} of {}, for {bytes} \
             more: {}. The worst discrepancy is \
             then {worst}.",
            text::count(names.len()),
            text::count(count),
            names.join(", ")
        )
    }
}

fn size(bytes: usize) -> String {
    ByteSize(bytes as u64).display().si().to_string()
}
