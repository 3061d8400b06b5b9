//! Hands jobs to workers, so that an image's jobs stay with one worker unless another would idle.

use std::ops::Range;

/// Deals out positions in a list of jobs that is ordered by image.
pub(super) struct Queue {
    /// The jobs of each image that no worker has begun, last first.
    images: Vec<Range<usize>>,
    /// The waiting jobs that each worker has claimed.
    claims: Vec<Range<usize>>,
    waiting: usize,
}

impl Queue {
    /// `images` holds each job's image.
    pub fn new(images: &[usize], workers: usize) -> Self {
        let mut end = images.len();
        let range = |jobs: &[usize]| {
            end -= jobs.len();
            end..end + jobs.len()
        };
        let ranges = images.chunk_by(|a, b| a == b).rev().map(range).collect();
        Self { images: ranges, claims: vec![0..0; workers], waiting: images.len() }
    }

    /// The worker's next job, and how many wait after it.
    pub fn take(&mut self, worker: usize) -> Option<(usize, usize)> {
        if self.claims[worker].is_empty() {
            self.claims[worker] = self.images.pop().or_else(|| self.steal())?;
        }
        let position = self.claims[worker].next()?;
        self.waiting -= 1;
        Some((position, self.waiting))
    }

    /// The later half of the largest claim.
    fn steal(&mut self) -> Option<Range<usize>> {
        let claim = self.claims.iter_mut().max_by_key(|claim| claim.len())?;
        let stolen = claim.start + claim.len() / 2..claim.end;
        claim.end = stolen.start;
        Some(stolen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dealt(images: &[usize], askers: &[usize]) -> Vec<Option<usize>> {
        let mut queue = Queue::new(images, 2);
        askers.iter().map(|&worker| queue.take(worker).map(|(position, _)| position)).collect()
    }

    #[test]
    fn an_image_stays_with_its_worker() {
        assert_eq!(dealt(&[0, 0, 1, 1, 2, 2], &[0, 1, 1, 0, 1, 1]), [0, 2, 3, 1, 4, 5].map(Some));
    }

    #[test]
    fn no_worker_idles_while_a_job_waits() {
        let positions = dealt(&[0; 5], &[0, 1, 1, 1, 1, 1, 0]);
        assert_eq!(positions, [Some(0), Some(3), Some(4), Some(2), Some(1), None, None]);
    }
}
