//! The one place that chooses between the CPU and a GPU.

use std::{
    env, fmt,
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Tensor};
use clap::ValueEnum;

/// The CPU does about this many multiply-adds while one number crosses the bus.
const WORK_A_NUMBER: usize = 64;
/// The smallest product that repays a round trip to the GPU.
const WORTH_A_TRIP: usize = 1 << 24;
/// A pass with products this large repays starting CUDA.
const WORTH_A_START: usize = 1 << 30;
/// CUDA's libraries take host memory too, which a smaller limit cannot spare.
const LEAST_MEMORY: usize = 2 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Choice {
    /// A GPU where there is one and the work is large enough.
    #[default]
    Auto,
    Cpu,
    /// A GPU for all but the smallest work. It is an error to have none.
    Cuda,
}

/// Gives nothing if all work stays on the CPU. `memory` is the process's limit, in bytes.
pub fn select(choice: Choice, memory: usize) -> Result<Option<Arc<Device>>> {
    let device = match choice {
        Choice::Auto if cfg!(feature = "cuda") && memory >= LEAST_MEMORY => Device::gpu(WORTH_A_START),
        Choice::Auto | Choice::Cpu => return Ok(None),
        Choice::Cuda => {
            let device = Device::gpu(WORTH_A_TRIP);
            let opened = open_gpu().context("`--device cuda` cannot be used")?;
            Device { backend: Some(Mutex::new(opened)).into(), ..device }
        }
    };
    Ok(Some(Arc::new(device)))
}

fn open_gpu() -> Result<candle_core::Device> {
    ensure!(cfg!(feature = "cuda"), "this build has no CUDA support: build it with `--features cuda`");
    ensure!(
        env::var_os("CUBLAS_EMULATE_DOUBLE_PRECISION").is_none_or(|value| value == "0"),
        "the rounding bounds need true f64 arithmetic: unset CUBLAS_EMULATE_DOUBLE_PRECISION"
    );
    // By default each thread would have its own stream, yet share cuBLAS's workspace with the rest.
    let opened = candle_core::Device::new_cuda_with_stream(0).and_then(warm_up);
    opened.map_err(|error| anyhow!("no CUDA GPU could be opened: {}", cause(&error)))
}

/// The driver compiles candle's kernels at their first use on a machine, which takes seconds.
fn warm_up(backend: candle_core::Device) -> candle_core::Result<candle_core::Device> {
    let one = Tensor::new(&[[1f32]], &backend)?.to_dtype(DType::F64)?;
    (one.index_select(&Tensor::new(&[0u32], &backend)?, 0)?.matmul(&one)? + &one)?.to_vec2::<f64>()?;
    Ok(backend)
}

/// An error without the backtrace that candle may add.
fn cause(error: &candle_core::Error) -> String {
    error.to_string().lines().take(1).collect()
}

/// A second processor for large products. Whatever it fails at, the caller does on the CPU.
#[derive(Debug)]
pub struct Device {
    /// Opened on first use. It holds nothing if there is no GPU.
    backend: OnceLock<Option<Mutex<candle_core::Device>>>,
    least_work: usize,
    work_a_number: usize,
    completed: AtomicUsize,
    first_failure: OnceLock<String>,
}

impl Device {
    fn gpu(least_work: usize) -> Self {
        let (backend, completed, first_failure) = Default::default();
        Self { backend, least_work, work_a_number: WORK_A_NUMBER, completed, first_failure }
    }

    /// Takes work of any size along a GPU's path, on candle's CPU device.
    pub fn stand_in() -> Arc<Self> {
        Arc::new(Self { backend: Some(Mutex::new(candle_core::Device::Cpu)).into(), work_a_number: 0, ..Self::gpu(0) })
    }

    /// Whether to send a product of `work` multiply-adds, whose input and output hold `numbers`.
    /// Only sizes decide, so that results do not depend on timing or on the number of threads.
    pub fn takes(&self, work: usize, numbers: usize) -> bool {
        work >= self.least_work.max(self.work_a_number.saturating_mul(numbers))
    }

    /// Runs one task at a time. Gives nothing if there is no GPU, or if the task fails.
    pub fn attempt<T>(&self, task: impl FnOnce(&candle_core::Device) -> candle_core::Result<T>) -> Option<T> {
        let backend = self.backend.get_or_init(|| open_gpu().ok().map(Mutex::new)).as_ref()?;
        let result = task(&backend.lock().unwrap_or_else(PoisonError::into_inner));
        match &result {
            Ok(_) => _ = self.completed.fetch_add(1, Ordering::Relaxed),
            Err(error) => _ = self.first_failure.set(cause(error)),
        }
        result.ok()
    }

    /// How many tasks have ended well.
    pub fn completed(&self) -> usize {
        self.completed.load(Ordering::Relaxed)
    }

    /// What to tell the user, if a task has failed.
    pub fn warning(&self) -> Option<String> {
        self.first_failure.get().map(|cause| format!("The GPU failed at some work, which the CPU did instead: {cause}"))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self.backend.get() {
            Some(Some(_)) => "CPU and GPU",
            Some(None) => "CPU",
            None => "CPU, and any GPU for large work",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_not_started_for_small_work_or_under_a_small_memory_limit() {
        let device = Device::gpu(WORTH_A_START);
        assert!(device.takes(WORTH_A_START, 1000));
        assert!(!device.takes(WORTH_A_START - 1, 1000) && !device.takes(WORTH_A_START, WORTH_A_START / 8));
        assert!(device.backend.get().is_none());
        assert!(select(Choice::Auto, LEAST_MEMORY - 1).unwrap().is_none());
        assert!(select(Choice::Cpu, usize::MAX).unwrap().is_none());
    }

    #[test]
    fn a_failure_is_reported_and_later_work_goes_on() {
        let device = Device::stand_in();
        assert_eq!(device.attempt::<u8>(|_| candle_core::bail!("out of memory")), None);
        assert_eq!(device.attempt(|_| Ok(7)), Some(7));
        assert_eq!(device.completed(), 1);
        assert!(device.warning().unwrap().contains("out of memory"));
    }
}
