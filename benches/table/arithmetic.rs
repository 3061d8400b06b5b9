//! How fast the analysis multiplies, and how fast a core can.

use std::{
    env, iter,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use anyhow::Result;
use auditor::{
    analysis::{self, Settings, Subject, Unwatched},
    campaign::Plan,
    numeric, runner,
};
use candle_core::{DType, Device, Tensor};

use crate::process;

/// The multiply-adds a second of one core. Only the environment keeps candle to one thread.
pub fn peak() -> Result<f64> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("--peak").env("RAYON_NUM_THREADS", "1").env("CANDLE_NUM_THREADS", "1");
    Ok(process::timed(&command)?.output.trim().parse()?)
}

/// The best of several products of square `f64` matrices.
pub fn gemm_rate() -> Result<f64> {
    const SIZE: usize = 1024;
    let matrix = Tensor::ones((SIZE, SIZE), DType::F64, &Device::Cpu)?;
    let rate = |_| {
        let started = Instant::now();
        matrix.matmul(&matrix)?;
        Ok(SIZE.pow(3) as f64 / started.elapsed().as_secs_f64())
    };
    (0..10).map(rate).try_fold(0.0, |best, rate: Result<f64>| Ok(rate?.max(best)))
}

/// What is asked about each image.
#[derive(Clone, Copy)]
pub enum Question {
    Discrepancy,
    OutputRanges,
}

/// Repeats the start of a plan through the library, and gives the kernels' multiply-adds for each
/// second of CPU time. Loading is left out.
pub fn rate(plan: &Plan, question: Question, threads: usize, time: Duration) -> Result<f64> {
    plan.verify()?;
    let (pool, next) = (runner::thread_pool(threads)?, AtomicUsize::new(0));
    let (deadline, cpu_before) = (Instant::now() + time, process::own_cpu());
    let work = |_: rayon::BroadcastContext| {
        iter::from_fn(|| plan.images.get(next.fetch_add(1, Ordering::Relaxed)))
            .take_while(|_| Instant::now() < deadline)
            .try_for_each(|&image| ask(plan, question, image, deadline))
    };
    pool.broadcast(work).into_iter().collect::<Result<()>>()?;
    let cpu = process::own_cpu() - cpu_before;
    Ok(pool.broadcast(|_| numeric::multiply_adds()).iter().sum::<u64>() as f64 / cpu)
}

fn ask(plan: &Plan, question: Question, image: usize, deadline: Instant) -> Result<()> {
    let image = plan.image(image)?;
    let (region, input) = (image.region(0), image.input);
    let settings = |variant| {
        let asked = plan.settings(variant);
        Settings { time: asked.time.min(deadline.saturating_duration_since(Instant::now())), ..asked }
    };
    match question {
        Question::OutputRanges => drop(analysis::output_ranges(&plan.original.graph, &input, &region, &settings(0))?),
        Question::Discrepancy => {
            let mut subject = Subject::new(&plan.original.graph, &input);
            for (index, variant) in plan.variants.iter().enumerate() {
                subject.audit(&variant.model.graph, &region, &settings(index), None, &Unwatched)?;
            }
        }
    }
    Ok(())
}
