//! The list of jobs: its order, its filter and its cursor.

use crate::{
    analysis::Verdict,
    present::{self, worst_jobs},
    store::{Snapshot, Summary},
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    Worst,
    Witnessed,
    Gap,
    Time,
    Sets,
    Campaign,
}

impl Order {
    pub fn next(self) -> Self {
        match self {
            Self::Worst => Self::Witnessed,
            Self::Witnessed => Self::Gap,
            Self::Gap => Self::Time,
            Self::Time => Self::Sets,
            Self::Sets => Self::Campaign,
            Self::Campaign => Self::Worst,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Worst => "worst first",
            Self::Witnessed => "by discrepancy",
            Self::Gap => "by open gap",
            Self::Time => "by time",
            Self::Sets => "by sets",
            Self::Campaign => "in campaign order",
        }
    }
}

#[derive(Default)]
pub struct JobList {
    pub order: Order,
    pub is_reversed: bool,
    /// Words that must each fit a job's variant, region, class, verdict or image number.
    pub filter: String,
    pub rows: Vec<usize>,
    pub cursor: usize,
}

impl JobList {
    pub fn selected(&self) -> Option<usize> {
        self.rows.get(self.cursor).copied()
    }

    /// Sorts and filters again. A cursor that has been moved stays with its job.
    pub fn rebuild(&mut self, snapshot: &Snapshot) {
        let selected = self.selected().filter(|_| self.cursor > 0);
        let mut rows: Vec<_> = (0..snapshot.records.len()).collect();
        self.filter.to_lowercase().split_whitespace().for_each(|word| keep_fitting(&mut rows, snapshot, word));
        let mut falling = |measure: fn(&Summary) -> f64| {
            let summary = |job: usize| snapshot.records[job].as_ref()?.summary.as_ref();
            // The bits of a float that is not negative are in its own order.
            rows.sort_by_cached_key(|&job| std::cmp::Reverse(summary(job).map(|found| measure(found).abs().to_bits())));
        };
        match self.order {
            Order::Worst => rows = worst_jobs(snapshot, rows, usize::MAX),
            Order::Witnessed => falling(|summary| summary.witnessed),
            Order::Gap => falling(|summary| summary.gap),
            Order::Time => falling(|summary| summary.seconds),
            Order::Sets => falling(|summary| summary.sets as f64),
            Order::Campaign => {}
        }
        if self.is_reversed {
            rows.reverse();
        }
        self.cursor = selected.and_then(|job| rows.iter().position(|&row| row == job)).unwrap_or(0);
        self.rows = rows;
    }
}

/// `word` is in lower case. A number is an image's, unless some name is just that number.
fn keep_fitting(rows: &mut Vec<usize>, snapshot: &Snapshot, word: &str) {
    let (listing, number) = (&snapshot.listing, word.parse::<usize>().ok());
    let fits = |name: &String| if number.is_some() { name == word } else { name.to_lowercase().contains(word) };
    let variants: Vec<_> = listing.variants.iter().map(|variant| fits(&variant.label)).collect();
    let [regions, classes] =
        [&listing.regions, &listing.classes].map(|names| names.iter().map(fits).collect::<Vec<_>>());
    let fits_verdict = |verdict: Option<Verdict>| present::word(verdict).split(' ').any(|part| part.starts_with(word));
    let verdicts: Vec<_> = present::VERDICTS.into_iter().filter(|&verdict| fits_verdict(verdict)).collect();
    rows.retain(|&row| {
        let job = listing.jobs[row];
        let image = listing.images[job.image];
        let has_class = image.label.is_some_and(|label| classes.get(label) == Some(&true));
        let has_verdict = !verdicts.is_empty() && verdicts.contains(&snapshot.verdict(row));
        variants[job.variant] || regions[job.region] || number == Some(image.number) || has_class || has_verdict
    });
}
