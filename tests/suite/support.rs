//! What the test modules share: the binary, scratch folders and small files.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

/// The binary, with no terminal on its input.
pub fn auditor() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_auditor"));
    command.stdin(Stdio::null());
    command
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A path from the project's root.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A temporary folder.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a copy of the demo's models and of its `pictures`: 24, in class folders.
    pub fn with_demo_files() -> Self {
        let scratch = Self::new();
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(project("configs/demo").join(&folder)).unwrap().map(Result::unwrap) {
                let name = format!("{folder}{}", entry.file_name().display());
                match entry.path().is_dir() {
                    true => folders.push(name + "/"),
                    false => _ = scratch.write(&name, fs::read(entry.path()).unwrap()),
                }
            }
        }
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Runs the binary in this folder.
    pub fn run(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Finished {
        Finished::of(auditor().current_dir(self.0.path()).args(words))
    }
}

/// A campaign of four jobs, for a folder made by [`Scratch::with_demo_files`].
pub const SMALL_CAMPAIGN: &str = r#"
[input]
mean = 0.5
std = 0.5

[images]
source = "pictures"
select = "0-1"

[original]
file = "float.pth"
layers = "layers.toml"

[[variant]]
name = "qat"
file = "qat.pth"
engine = "fbgemm-avx2"

[[variant]]
name = "pruned"
file = "pruned.pth"

[[region]]
name = "corner"
size = [1, 1]
channels = [0]
radius = 0.05

[require]
max_discrepancy = 1.0
"#;

/// A `.npy` file. `kind` is a type such as `<f4`, and `shape` a Python tuple.
pub fn npy(kind: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{:117}\n", format!("{{'descr': '{kind}', 'fortran_order': False, 'shape': {shape}, }}"));
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn float_bytes(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(f32::to_le_bytes).collect()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}

/// The whole message of an error that must have happened.
#[track_caller]
pub fn refusal<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("it was accepted"))
}
