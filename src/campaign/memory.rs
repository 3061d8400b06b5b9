//! Keeps forward passes on many images within the campaign's `memory`.

use anyhow::Result;

use super::Plan;

/// Heuristic: a pass holds every layer's values in `f64`, and as much again in integer sums, a
/// layer in the making and what the allocator keeps back.
const BYTES_A_VALUE: usize = 2 * size_of::<f64>();
/// Heuristic: a thread's stack and buffers.
const BYTES_A_THREAD: usize = 8 << 20;

impl Plan {
    /// Does `work` on no more threads than can each hold a forward pass in the memory that is left.
    pub fn within_memory<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let largest = self.models().map(|(.., model)| model.graph.values()).max().unwrap_or(0);
        let taken = memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem);
        let threads = self.campaign.search.memory.saturating_sub(taken) / (BYTES_A_VALUE * largest + BYTES_A_THREAD);
        if threads >= rayon::current_num_threads() {
            return work();
        }
        rayon::ThreadPoolBuilder::new().num_threads(threads.max(1)).build()?.install(work)
    }
}
