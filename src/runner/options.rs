//! How a run is to go, beyond what its campaign says.

use std::{sync::Arc, time::SystemTime};

use rayon::ThreadPool;

use super::{control::Control, shard::Shard};

pub struct Options {
    /// From [`super::thread_pool`].
    pub pool: Arc<ThreadPool>,
    pub shard: Option<Shard>,
    pub deadline: Option<SystemTime>,
    pub control: Control,
}
