//! Verdicts counted for each variant, and the verdict on a whole campaign.

use std::ops::Add;

use crate::{analysis::Verdict, store::Snapshot};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub pass: usize,
    pub fail: usize,
    pub undecided: usize,
    pub error: usize,
    /// With no result yet.
    pub pending: usize,
}

impl Counts {
    pub fn of(&mut self, verdict: Option<Verdict>) -> &mut usize {
        match verdict {
            Some(Verdict::Pass) => &mut self.pass,
            Some(Verdict::Fail) => &mut self.fail,
            Some(Verdict::Undecided) => &mut self.undecided,
            Some(Verdict::Error) => &mut self.error,
            None => &mut self.pending,
        }
    }

    pub fn total(&self) -> usize {
        self.pass + self.fail + self.undecided + self.error + self.pending
    }
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            pass: self.pass + other.pass,
            fail: self.fail + other.fail,
            undecided: self.undecided + other.undecided,
            error: self.error + other.error,
            pending: self.pending + other.pending,
        }
    }
}

/// One variant's results.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub jobs: Counts,
    /// An image passes if it passes in every region, and fails if it fails in any.
    pub images: Counts,
    /// The share of images that must pass, if not all.
    pub share: Option<f64>,
}

impl Tally {
    /// One for each variant of the listing.
    pub fn of_variants(snapshot: &Snapshot) -> Vec<Self> {
        let listing = &snapshot.listing;
        let mut tallies: Vec<_> =
            listing.variants.iter().map(|variant| Self { share: variant.share, ..Self::default() }).collect();
        let mut numbers = 0..;
        for of_image in listing.jobs.chunk_by(|a, b| a.image == b.image) {
            let mut worst = vec![Some(Verdict::Pass); tallies.len()];
            for (job, number) in of_image.iter().zip(&mut numbers) {
                let verdict = snapshot.verdict(number);
                *tallies[job.variant].jobs.of(verdict) += 1;
                worst[job.variant] = graver(worst[job.variant], verdict);
            }
            tallies.iter_mut().zip(worst).for_each(|(tally, verdict)| *tally.images.of(verdict) += 1);
        }
        tallies
    }

    /// A pass once enough images have passed, and a fail once too many have failed for that.
    /// With no image, nothing has been proved.
    pub fn verdict(&self) -> Verdict {
        let total = self.images.total();
        let suffice = |images: usize| images == total || images as f64 / total as f64 >= self.share.unwrap_or(1.0);
        if total == 0 {
            Verdict::Undecided
        } else if suffice(self.images.pass) {
            Verdict::Pass
        } else if !suffice(total - self.images.fail) {
            Verdict::Fail
        } else if self.jobs.error > 0 {
            Verdict::Error
        } else {
            Verdict::Undecided
        }
    }

    /// What sets the exit status: `error` if any job could not run, else the worst variant's verdict.
    pub fn overall(tallies: &[Self]) -> Verdict {
        if tallies.iter().any(|tally| tally.jobs.error > 0) {
            return Verdict::Error;
        }
        tallies.iter().map(Self::verdict).max_by_key(|&verdict| gravity(Some(verdict))).unwrap_or(Verdict::Undecided)
    }
}

/// The verdict of an image that has these two in different regions.
pub fn graver(first: Option<Verdict>, second: Option<Verdict>) -> Option<Verdict> {
    std::cmp::max_by_key(first, second, |&verdict| gravity(verdict))
}

fn gravity(verdict: Option<Verdict>) -> u8 {
    match verdict {
        Some(Verdict::Pass) => 0,
        Some(Verdict::Undecided) => 1,
        None => 2,
        Some(Verdict::Error) => 3,
        Some(Verdict::Fail) => 4,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(pass: usize, fail: usize, pending: usize, share: Option<f64>) -> Verdict {
        let images = Counts { pass, fail, pending, ..Counts::default() };
        Tally { jobs: images, images, share }.verdict()
    }

    #[test]
    fn a_share_is_judged_as_soon_as_the_rest_cannot_change_it() {
        assert_eq!(verdict(99, 1, 0, None), Verdict::Fail);
        assert_eq!(verdict(99, 0, 1, None), Verdict::Undecided);
        assert_eq!(verdict(99, 1, 0, Some(0.99)), Verdict::Pass);
        assert_eq!(verdict(98, 1, 1, Some(0.99)), Verdict::Undecided);
        assert_eq!(verdict(0, 2, 98, Some(0.99)), Verdict::Fail);
        assert_eq!(verdict(0, 0, 0, None), Verdict::Undecided);
        assert_eq!(verdict(7, 93, 0, Some(0.07)), Verdict::Pass);
    }
}
