//! A campaign on the demo's models in a scratch folder, for the tests of `run` and `merge`.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use sqlx::{ConnectOptions, Connection, FromRow, sqlite::SqliteConnectOptions, sqlite::SqliteRow};

use crate::support::{Finished, SMALL_CAMPAIGN, Scratch, auditor};

pub const RUN: [&str; 2] = ["run", "campaign.toml"];

pub struct Audit {
    pub scratch: Scratch,
}

impl Audit {
    /// Four quick jobs, which all pass.
    pub fn small() -> Self {
        let scratch = Scratch::with_demo_files();
        scratch.write("campaign.toml", SMALL_CAMPAIGN.replace("max_discrepancy = 1.0", "max_discrepancy = 100.0"));
        Self { scratch }
    }

    /// Quick jobs, sixteen for each position.
    pub fn swept(positions: usize) -> Self {
        let audit = Self::small();
        audit.edit("0-1", "0-7");
        audit.edit("radius = 0.05", &format!("radius = 0.05\nsweep = {{ sample = {positions} }}"));
        audit
    }

    /// Two jobs that no time limit is enough for: each has ten billion quantizer cells.
    pub fn endless(seconds: f64) -> Self {
        let audit = Self::small();
        audit.edit("[[variant]]\nname = \"pruned\"\nfile = \"pruned.pth\"", "");
        audit.edit("size = [1, 1]\nchannels = [0]", "size = [2, 2]");
        audit.edit("100.0", &format!("1e9\n[search]\nseconds = {seconds:?}"));
        audit
    }

    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let text = fs::read_to_string(self.scratch.path("campaign.toml")).unwrap();
        assert!(text.contains(old), "no `{old}` in {text}");
        self.scratch.write("campaign.toml", text.replace(old, new));
    }

    pub fn command(&self, output: &str, options: &[&str]) -> Command {
        let mut command = auditor();
        command.current_dir(self.scratch.path("")).args(RUN).args(["--output", output]).args(options);
        command
    }

    pub fn run(&self, output: &str, options: &[&str]) -> Finished {
        Finished::of(&mut self.command(output, options))
    }

    /// Runs into `out`, and tells how many jobs that took.
    #[track_caller]
    pub fn jobs_run(&self, status: i32) -> usize {
        let stdout = self.run("out", &[]).expect_status(status).stdout;
        let count = stdout.split_once("Done: ran ").and_then(|(_, rest)| rest.split(' ').next());
        count.unwrap_or_else(|| panic!("{stdout}")).replace(',', "").parse().unwrap()
    }

    /// The binary after some shell commands, in the same process.
    pub fn after_shell(&self, commands: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{commands}; exec \"$@\""), "sh", env!("CARGO_BIN_EXE_auditor")]);
        shell.current_dir(self.scratch.path("")).args(RUN).args(["--output", "out"]).stdin(Stdio::null());
        shell
    }

    pub fn jobs(&self, output: &str) -> Vec<Value> {
        let report = self.scratch.run(["report", "campaign.toml", "--output", output, "--format", "json"]);
        report.expect_status(0).json()["jobs"].as_array().unwrap().clone()
    }

    /// The jobs without their times, which are all that two runs may differ in.
    pub fn results(&self, output: &str) -> Vec<Value> {
        let mut jobs = self.jobs(output);
        jobs.iter_mut().for_each(|job| job["seconds"] = Value::Null);
        jobs
    }

    pub fn count(&self, output: &str, query: &'static str) -> i64 {
        sql::<(i64,)>(&self.scratch.path(output).join("audit.sqlite"), query)[0].0
    }

    #[track_caller]
    pub fn assert_intact(&self, output: &str) {
        let verdict: Vec<(String,)> = sql(&self.scratch.path(output).join("audit.sqlite"), "PRAGMA integrity_check");
        assert_eq!(verdict, [("ok".to_owned(),)]);
    }
}

/// A run in the background, which is killed if the test leaves it behind.
pub struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    /// Returns once the run has printed a line that holds `word`.
    pub fn until(command: &mut Command, word: &str) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut running = Self { stdout: BufReader::new(child.stdout.take().unwrap()), child };
        let is_there = (&mut running.stdout).lines().any(|line| line.unwrap().contains(word));
        assert!(is_there, "the run ended without printing `{word}`");
        running
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn finish(mut self) -> Finished {
        let mut stdout = String::new();
        self.stdout.read_to_string(&mut stdout).unwrap();
        Finished { status: self.child.wait().unwrap().code(), stdout, stderr: String::new() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(future)
}

/// Runs SQL as a user's own tool would.
pub fn sql<T: for<'row> FromRow<'row, SqliteRow> + Send + Unpin>(database: &Path, query: &'static str) -> Vec<T> {
    block_on(async {
        let options = SqliteConnectOptions::new().filename(database).create_if_missing(true);
        let mut connection = options.connect().await.unwrap();
        let rows = sqlx::query_as(query).fetch_all(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        rows
    })
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened");
        thread::sleep(Duration::from_millis(50));
    }
}

/// Whether each proved range of `inner` lies within that of `outer`.
pub fn is_as_tight(inner: &Value, outer: &Value) -> bool {
    let ranges = |job: &Value| serde_json::from_value::<Vec<[f64; 2]>>(job["difference"]["proved"].clone()).unwrap();
    ranges(inner).iter().zip(ranges(outer)).all(|(inner, outer)| outer[0] <= inner[0] && inner[1] <= outer[1])
}
