//! Runs a case's commands, and turns what they cost into lines.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use auditor::{
    analysis::{Method, Stopped, Verdict},
    campaign::Plan,
    present,
    store::{self, Reader, Record, Summary},
    text::{self, duration},
};
use bytesize::ByteSize;
use serde::Deserialize;

use crate::{
    arithmetic::{self, Question},
    campaign::{self, Campaign},
    cases::{Case, Work},
    line::{Jobs, Line},
    peer,
    process::timed,
};

pub struct Bench {
    /// Each case leaves its campaign and results here, so that it can be run again under a profiler.
    pub folder: PathBuf,
    pub python: PathBuf,
    /// One core's multiply-adds a second.
    pub peak: f64,
}

impl Bench {
    pub fn measure(&self, Case { name, work, campaign }: &Case) -> Result<Vec<Line>> {
        let folder = self.folder.join(name.replace('/', "_"));
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        let trial = Trial { bench: self, name, campaign, file: folder.join("campaign.toml"), folder };
        campaign.write(&trial.file)?;
        let threads = rayon::current_num_threads();
        Ok(match *work {
            Work::Run => vec![trial.run(threads)?],
            Work::Resume => vec![trial.run(threads)?, trial.resume()?],
            Work::Commands => [trial.run(threads)?, trial.resume()?].into_iter().chain(trial.commands()?).collect(),
            Work::Threads => trial.scaling()?.into(),
            Work::Compare => vec![trial.compare()?.0],
            Work::Bounds(paper) => vec![trial.bounds(paper)?],
            Work::Peer => trial.against_peer()?.into(),
        })
    }
}

struct Trial<'a> {
    bench: &'a Bench,
    name: &'a str,
    campaign: &'a Campaign,
    folder: PathBuf,
    /// The campaign's file.
    file: PathBuf,
}

fn auditor(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_auditor"));
    command.arg(subcommand);
    command
}

fn is_closed(stopped: Stopped) -> bool {
    matches!(stopped, Stopped::Tolerance | Stopped::Verdict)
}

fn summaries(output: &Path) -> Result<Vec<Summary>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let snapshot = runtime.block_on(async { Reader::open(output, None).await?.snapshot().await })?;
    let summary = |record: Option<Record>| match record {
        Some(Record { error: Some(error), .. }) => bail!("a job ended in an error: {error}"),
        record => record.and_then(|record| record.summary).context("a job has no result"),
    };
    snapshot.records.into_iter().map(summary).collect()
}

impl Trial<'_> {
    fn output(&self) -> PathBuf {
        self.folder.join("results")
    }

    fn on_campaign(&self, subcommand: &str, output: &Path) -> Command {
        let mut command = auditor(subcommand);
        command.arg(&self.file).arg("--output").arg(output);
        command
    }

    fn plan(&self) -> Result<Plan> {
        Plan::load(auditor::campaign::Campaign::read(&self.file)?)
    }

    /// Adds the share of the peak, from a repeat of the row's start.
    fn with_share(&self, line: Line, question: Question, threads: usize) -> Result<Line> {
        let time = Duration::from_secs_f64((line.usage.wall / 4.0).clamp(0.5, 2.0));
        Ok(Line { share: Some(arithmetic::rate(&self.plan()?, question, threads, time)? / self.bench.peak), ..line })
    }

    fn run(&self, threads: usize) -> Result<Line> {
        let usage = timed(self.on_campaign("run", &self.output()).args(["--threads", &threads.to_string()]))?;
        let mut jobs = summaries(&self.output())?;
        jobs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let closed = jobs.iter().filter(|job| is_closed(job.stopped)).count();
        let widest = jobs.iter().map(|job| job.gap).fold(0.0, f64::max);
        let mut notes = vec![format!("median {}", duration(jobs[jobs.len() / 2].seconds)), format!("gap {widest:.1e}")];
        notes.extend(usage.first_result.map(|seconds| format!("first at {}", duration(seconds))));
        let jobs = Some(Jobs { closed: Some(closed), total: jobs.len() });
        self.with_share(Line { jobs, notes, ..Line::new(self.name, usage) }, Question::Discrepancy, threads)
    }

    /// A single job is compared by its own time, since starting up would hide much of the gain.
    fn scaling(&self) -> Result<[Line; 2]> {
        let run = |threads| -> Result<(Line, f64)> {
            let line =
                Line { name: format!("{}: {}", self.name, text::counted(threads, "thread")), ..self.run(threads)? };
            let seconds = if let [job] = summaries(&self.output())?[..] { job.seconds } else { line.usage.wall };
            fs::remove_dir_all(self.output())?;
            Ok((line, seconds))
        };
        let ((one, slow), (two, fast)) = (run(1)?, run(2)?);
        Ok([one, two.noting(format!("{:.2} times as fast", slow / fast))])
    }

    fn step(&self, step: &str, command: &Command) -> Result<Line> {
        Ok(Line::new(format!("{}: {step}", self.name), timed(command)?))
    }

    fn resume(&self) -> Result<Line> {
        let bytes = ByteSize(fs::metadata(self.output().join(store::DATABASE))?.len());
        Ok(self.step("resume", &self.on_campaign("run", &self.output()))?.noting(format!("database {bytes}")))
    }

    /// The commands that come before and after `run`.
    fn commands(&self) -> Result<Vec<Line>> {
        let (family, output) = (&self.campaign.family, self.output());
        let mut init = auditor("init");
        init.arg(&family.original).args(family.variants.iter().map(|variant| &variant.file));
        Ok(vec![
            self.step("init", init.arg("--images").arg(&family.images.source))?,
            self.step("check", &self.on_campaign("check", &output))?,
            self.step("report", &self.on_campaign("report", &output))?,
            self.step("report json", self.on_campaign("report", &output).args(["--format", "json"]))?,
            self.step("merge", auditor("merge").arg(&output).arg("--output").arg(self.folder.join("merged")))?,
        ])
    }

    fn vnnlib(&self) -> PathBuf {
        self.folder.join("box.vnnlib")
    }

    fn compare(&self) -> Result<(Line, Verdict)> {
        #[derive(Deserialize)]
        struct Job {
            verdict: Verdict,
            stopped: Stopped,
            seconds: f64,
        }
        let Campaign { family, max_discrepancy, tolerance, seconds, .. } = self.campaign;
        campaign::write_box(&self.plan()?, &self.vnnlib())?;
        let mut command = auditor("compare");
        command.args([&family.original, &family.variants[0].file]).arg("--vnnlib").arg(self.vnnlib());
        command.args(family.layers.iter().flat_map(|layers| [Path::new("--layers"), layers]));
        command.args(["--json", "--stop", self.campaign.stop(), &format!("--max-discrepancy={max_discrepancy}")]);
        let usage = timed(command.args([format!("--tolerance={tolerance}"), format!("--seconds={seconds}")]))?;
        let job: Job = serde_json::from_str(&usage.output)?;
        let jobs = Some(Jobs { closed: Some(is_closed(job.stopped).into()), total: 1 });
        let line = Line { jobs, ..Line::new(self.name, usage) }.noting(verdict_note(job.verdict, job.seconds));
        Ok((self.with_share(line, Question::Discrepancy, rayon::current_num_threads())?, job.verdict))
    }

    fn against_peer(&self) -> Result<[Line; 2]> {
        peer::prune(&self.bench.python, self.campaign)?;
        let (ours, verdict) = self.compare()?;
        let (usage, answer) = peer::solve(&self.bench.python, self.campaign, &self.vnnlib())?;
        let is_open = matches!(answer.verdict, Verdict::Undecided | Verdict::Error);
        let agrees = is_open || verdict == Verdict::Undecided || verdict == answer.verdict;
        ensure!(agrees, "the verdicts differ: ours is {verdict:?} and Marabou's {:?}", answer.verdict);
        let jobs = Some(Jobs { closed: Some((!is_open).into()), total: 1 });
        let theirs = Line { jobs, ..Line::new(format!("{}: Marabou", self.name), usage) };
        Ok([ours, theirs.noting(verdict_note(answer.verdict, answer.seconds))])
    }

    /// The inclusion methods run on one thread, so that an image's time is CPU time, as the paper's is.
    fn bounds(&self, paper_milliseconds: Option<f64>) -> Result<Line> {
        #[derive(Deserialize)]
        struct Table {
            rows: [Row; 1],
        }
        #[derive(Deserialize)]
        struct Row {
            mean_width: f64,
            seconds: f64,
        }
        let Campaign { family, images, radius, method, seconds, .. } = self.campaign;
        let threads = if *method == Method::Auto { rayon::current_num_threads() } else { 1 };
        let mut command = auditor("bounds");
        command.env("RAYON_NUM_THREADS", threads.to_string());
        command.arg(&family.original).arg("--images").arg(&family.images.source);
        command.args(family.layers.iter().flat_map(|layers| [Path::new("--layers"), layers]));
        command.args(["--json", "--select", &self.campaign.selection(), &format!("--radius={radius}")]);
        let usage = timed(command.args([format!("--method={method}"), format!("--seconds={seconds}")]))?;
        let Table { rows: [row] } = serde_json::from_str(&usage.output)?;
        let mut notes =
            vec![format!("width {}", text::number(row.mean_width)), format!("{} an image", duration(row.seconds))];
        notes.extend(
            paper_milliseconds
                .map(|paper| format!("{:.2} of the paper's {} ms", row.seconds * 1e3 / paper, text::short(paper))),
        );
        let jobs = Some(Jobs { closed: None, total: *images });
        self.with_share(Line { jobs, notes, ..Line::new(self.name, usage) }, Question::OutputRanges, threads)
    }
}

fn verdict_note(verdict: Verdict, seconds: f64) -> String {
    format!("{} in {}", present::word(Some(verdict)), duration(seconds))
}
