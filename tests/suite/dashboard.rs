//! The real binary's dashboard, in a pseudo-terminal.
#![cfg(unix)]

use std::{
    io::{Read, Write},
    num::NonZeroU16,
    process::Command,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use crate::support::{SMALL_CAMPAIGN, Scratch, assert_contains};

/// Only a test that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

struct Terminal {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    child: Box<dyn Child + Send + Sync>,
    parser: vt100::Parser,
    /// The terminal's modes before the program started.
    modes: String,
}

fn size(cols: u16, rows: u16) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

fn side(cells: u16) -> NonZeroU16 {
    cells.try_into().unwrap()
}

fn modes(master: &dyn MasterPty) -> String {
    let modes = master.get_termios().unwrap();
    format!("{:?} {:?} {:?}", modes.input_flags, modes.output_flags, modes.local_flags)
}

impl Terminal {
    /// Starts a command on `campaign.toml`, at 80×24.
    fn start(scratch: &Scratch, words: &[&str], no_color: &str) -> Self {
        let pair = native_pty_system().openpty(size(80, 24)).unwrap();
        let mut command = CommandBuilder::new(env!("CARGO_BIN_EXE_auditor"));
        command.args(words.iter().chain(&["campaign.toml"]));
        command.cwd(scratch.path(""));
        command.env("TERM", "xterm-256color");
        command.env("NO_COLOR", no_color);
        let (master, (sender, output)) = (pair.master, mpsc::channel());
        let (mut screen, keyboard, modes) =
            (master.try_clone_reader().unwrap(), master.take_writer().unwrap(), modes(&*master));
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut bytes) {
                sender.send(bytes[..count].to_vec()).ok();
            }
        });
        let child = pair.slave.spawn_command(command).unwrap();
        Self { master, keyboard, output, child, parser: vt100::Parser::new(side(24), side(80), 0), modes }
    }

    fn text(&self) -> String {
        self.parser.screen().contents()
    }

    /// Takes in the next output, and returns false once the program has closed the terminal.
    #[track_caller]
    fn advance(&mut self, deadline: Instant) -> bool {
        let output = self.output.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        assert!(output != Err(RecvTimeoutError::Timeout) && Instant::now() < deadline, "stuck at:\n{}", self.text());
        output.map(|bytes| self.parser.process(&bytes)).is_ok()
    }

    /// Types the keys, and waits until the screen holds the text.
    #[track_caller]
    fn expect(&mut self, keys: &str, text: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        let deadline = Instant::now() + PATIENCE;
        while !self.text().contains(text) {
            assert!(self.advance(deadline), "it ended without showing `{text}`:\n{}", self.text());
        }
    }

    fn resize(&mut self, columns: u16, rows: u16) {
        self.parser.screen_mut().set_size(side(rows), side(columns));
        self.master.resize(size(columns, rows)).unwrap();
    }

    fn has_colour(&self) -> bool {
        let mut cells =
            (0..24).flat_map(|row| (0..80).filter_map(move |column| self.parser.screen().cell(row, column)));
        cells.any(|cell| [cell.fgcolor(), cell.bgcolor()] != [vt100::Color::Default; 2])
    }

    /// Types the keys, and checks that the program ends with this status and the terminal as it was.
    #[track_caller]
    fn finish(mut self, keys: &str, status: u32) -> String {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        let deadline = Instant::now() + PATIENCE;
        while self.advance(deadline) {}
        assert_eq!(self.child.wait().unwrap().exit_code(), status, "{}", self.text());
        assert!(!self.parser.screen().alternate_screen() && !self.parser.screen().hide_cursor());
        assert_eq!(modes(&*self.master), self.modes);
        self.text()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.child.kill().ok();
        }
    }
}

fn folder(campaign: &str) -> Scratch {
    let scratch = Scratch::with_demo_files();
    scratch.write("campaign.toml", campaign);
    scratch
}

/// Two jobs with too many sets to end while a test lasts.
fn endless() -> Scratch {
    folder(
        r#"
        input = { mean = 0.5, std = 0.5 }
        images = { source = "pictures", select = "0-1" }
        original = { file = "float.pth", layers = "layers.toml" }
        variant = [{ name = "pruned", file = "pruned.pth" }]
        region = [{ name = "patch", size = [2, 2], radius = 0.5 }]
        require = { max_discrepancy = 1000.0 }
        search = { method = "star", seconds = 3600, tolerance = 1e-9 }
        "#,
    )
}

#[test]
fn a_run_is_steered_watched_and_interrupted() {
    let scratch = endless();
    let mut run = Terminal::start(&scratch, &["run", "--threads", "1"], "");
    run.expect("", "Memory");
    assert!(run.parser.screen().alternate_screen() && run.has_colour());
    run.expect("2", "pruned, image 0");
    run.expect("x", "pruned, image 1");

    run.expect("p", "paused");

    let mut watch = Terminal::start(&scratch, &["watch"], "");
    watch.expect("", "paused");
    watch.expect("2", "pruned, image 1");
    watch.expect("p", "Only `auditor run` can steer");
    run.expect("p", "● running");
    watch.expect("", "● running");

    run.expect("3/patch 0\r\r", "cut off");
    assert_contains(&run.finish("\x03", 130), "Interrupted");
    watch.expect("", "No run is at work");
    watch.finish("q", 0);
}

#[test]
fn a_signal_restores_the_terminal() {
    let scratch = endless();
    let mut run = Terminal::start(&scratch, &["run", "--threads", "1"], "");
    run.expect("", "● running");
    let mut watch = Terminal::start(&scratch, &["watch"], "");
    watch.expect("", "Variants");
    for terminal in [run, watch] {
        let process = terminal.child.process_id().unwrap();
        assert!(Command::new("sh").args(["-c", &format!("kill -TERM {process}")]).status().unwrap().success());
        terminal.finish("", 130);
    }
}

#[test]
fn a_finished_run_leaves_its_summary_and_can_be_browsed() {
    let scratch = folder(&SMALL_CAMPAIGN.replace(r#""qat""#, r#""q\u001b[31mt""#).replace("= 1.0", "= 0.001"));
    assert_contains(&Terminal::start(&scratch, &["run"], "").finish("", 1), "Done: ran 4 jobs");

    let mut watch = Terminal::start(&scratch, &["watch"], "1");
    for (keys, text) in [
        ("", "○ finished"),
        ("", r"✗ fail      q\u{1b}[31mt"),
        ("?", "any key closes"),
        (" \t\t", "Jobs, worst first"),
        ("s", "Jobs, by discrepancy"),
        ("/pruned\r", "2 of 4 fit"),
        ("\r", "Witness"),
        ("\x1b", "2 of 4 fit"),
    ] {
        watch.expect(keys, text);
        assert!(!watch.has_colour(), "{text}");
    }
    watch.resize(40, 10);
    watch.expect("", "Enlarge");
    watch.resize(130, 40);
    watch.expect("", "time      sets");
    watch.finish("\x03", 130);
}

#[test]
fn watch_prints_lines_without_a_terminal() {
    let scratch = folder(SMALL_CAMPAIGN);
    assert_contains(&scratch.run(["watch", "campaign.toml"]).expect_status(2).stderr, "no results yet");
    scratch.run(["run", "campaign.toml"]);
    assert_contains(&scratch.run(["watch", "campaign.toml"]).expect_status(0).stdout, "worst witnessed");
}
