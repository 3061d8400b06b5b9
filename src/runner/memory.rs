//! Shares the process's memory limit among the workers.

use anyhow::{Result, ensure};

use crate::campaign::Plan;

const MIB: usize = 1 << 20;

/// For SQLite, the results on their way to it, the dashboard and the threads' stacks.
const RESERVE: usize = 32 * MIB;

/// What is taken is rounded up to this, so that the same run gives its jobs the same share each time.
const STEP: usize = 16 * MIB;

/// For each job's record, in the runner and in a reporter.
const BYTES_A_JOB: usize = 1024;

/// For each value of a job's models: its run on the image in `f64`, and as much again to work in.
const BYTES_A_VALUE: usize = 2 * size_of::<f64>();

pub fn resident_bytes() -> usize {
    memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem)
}

/// Refuses a campaign whose `memory` leaves no room for a job.
pub fn check_memory(plan: &Plan) -> Result<()> {
    Budget::measure(plan, plan.job_count()).map(drop)
}

/// How many threads can each evaluate the models at once within the campaign's `memory`. At least one.
pub fn threads_within_memory(plan: &Plan) -> usize {
    let most = Budget::measure(plan, plan.job_count()).map_or(1, |budget| budget.most_workers());
    most.min(rayon::current_num_threads())
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub limit: usize,
    /// What the models, the images and the runner leave for jobs.
    free: usize,
    /// With less than this, a job could not even hold its region and evaluate its models.
    least_share: usize,
}

impl Budget {
    /// Call it once the plan is loaded. Refuses a limit that leaves too little for one worker.
    pub fn measure(plan: &Plan, jobs: usize) -> Result<Self> {
        let largest_variant = plan.variants.iter().map(|variant| variant.model.graph.values()).max().unwrap_or(0);
        let least_share = 8 * MIB + BYTES_A_VALUE * (plan.original.graph.values() + largest_variant);
        release_freed();
        let taken = (resident_bytes() + RESERVE + jobs * BYTES_A_JOB).next_multiple_of(STEP);
        let largest_region = plan.regions.iter().map(|patch| patch.job_bytes(plan.dataset.shape())).max();
        Self::new(plan.campaign.search.memory, taken, least_share + largest_region.unwrap_or(0))
    }

    fn new(limit: usize, taken: usize, least_share: usize) -> Result<Self> {
        // An eighth is held back for the allocator's own slack, and for checkpoints being written.
        let free = limit.saturating_sub(taken) / 8 * 7;
        // With a step to spare, since the next run may measure itself a step higher.
        let needed = (taken + least_share.div_ceil(7) * 8).next_multiple_of(STEP) + STEP;
        // In whole MiB, as the user would type it. A rounded GiB can be the very limit that is too low.
        let [given, held, needed] = [limit, taken, needed].map(|bytes| bytes / MIB);
        ensure!(
            free >= least_share,
            "`memory` under [search] is {given} MiB, but the models, the images and the runner take {held} MiB before \
             any job starts: raise it to at least \"{needed} MiB\""
        );
        Ok(Self { limit, free, least_share })
    }

    pub fn most_workers(&self) -> usize {
        self.free / self.least_share
    }

    pub fn share(&self, workers: usize) -> usize {
        self.free / workers
    }

    /// Whether a job must be stopped to keep the process under its limit.
    pub fn is_nearly_spent(&self) -> bool {
        let is_high = || resident_bytes() > self.limit - self.free / 16;
        is_high() && {
            release_freed();
            is_high()
        }
    }
}

/// glibc keeps freed memory in each thread's arena, where it still counts as resident.
pub fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_fit_in_what_is_left() {
        let budget = Budget::new(1024 * MIB, 224 * MIB, 100 * MIB).unwrap();
        assert_eq!(budget.most_workers(), 7);
        assert!((1..=7).all(|workers| budget.share(workers) * workers < 800 * MIB));
    }

    #[test]
    fn a_refusal_names_a_limit_that_is_enough() {
        let refusal = Budget::new(1126 * MIB, 1104 * MIB, 21 * MIB).unwrap_err().to_string();
        assert!(refusal.contains("is 1126 MiB") && refusal.ends_with("at least \"1152 MiB\""), "{refusal}");
        assert_eq!(Budget::new(1152 * MIB, 1104 * MIB + STEP, 21 * MIB).unwrap().most_workers(), 1);
    }
}
