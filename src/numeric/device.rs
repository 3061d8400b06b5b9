//! The one place that chooses between the CPU and a GPU.

use anyhow::{Result, bail};
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Choice {
    /// A GPU where there is one and the work is large enough.
    #[default]
    Auto,
    Cpu,
    Cuda,
}

/// Chooses the device for the rest of the process, and describes it.
pub fn select(choice: Choice) -> Result<String> {
    if choice == Choice::Cuda {
        bail!("this build has no CUDA support: build it with `--features cuda`");
    }
    Ok("CPU".into())
}
