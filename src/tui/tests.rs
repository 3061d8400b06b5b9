//! Each screen, drawn from made-up results so that it is the same on every machine.

use std::{fs, sync::Arc, time::Duration};

use crossterm::event::KeyCode;
use ratatui::{Terminal, backend::TestBackend, buffer::Buffer, style::Color};

use super::*;
use crate::{
    analysis::{Agreement, FactorCurve, LayerSets, Progress, Segment, Stop, Stopped, Witness},
    campaign::Campaign,
    numeric::Interval,
    store::{Activity, Effort, Entry, Listing, Live, Snapshot},
};

const CAMPAIGN: &str = r#"
input = { mean = 0.5, std = 0.5 }
images = { source = 'DEMO/pictures', select = "0-19" }
original = { file = 'DEMO/float.pth', layers = 'DEMO/layers.toml' }
variant = [
  { name = "half", file = 'DEMO/half.safetensors' },
  { name = "qat", file = 'DEMO/qat.pth', engine = "fbgemm-avx2" },
  { name = "a|b <script> =1+1\u001b[2J", file = 'DEMO/pruned.pth' },
]
region = [{ name = "patch", REGION }]
require = { max_discrepancy = 1.0 }
"#;

struct Bench {
    plan: Plan,
    board: Board,
    view: View,
    outcome: fn(usize) -> Outcome,
}

fn layers() -> Vec<LayerSets> {
    let layer = |(name, split): (&str, u64)| LayerSets {
        layer: name.into(),
        unstable: 12,
        alive: split / 5,
        split,
        dropped: split / 2,
    };
    [("input", 4), ("original conv1", 90), ("variant conv2", 123_456)].map(layer).into()
}

fn outcome(job: usize) -> Outcome {
    let size = [0.001, 0.25, 0.9][job % 3] * (1.0 + (job % 7) as f64 / 10.0);
    let witnessed: Vec<_> = (0..10).map(|class| Interval::point(size * f64::from(class - 4) / 5.0)).collect();
    let slack = if job == 4 { 0.75 } else { 0.0625 * size };
    Outcome {
        original: (0..10).map(f64::from).collect(),
        variant: (0..10).map(|class| f64::from(class) + 0.75 * size).collect(),
        variant_range: witnessed.clone(),
        proved: witnessed.iter().map(|range| range.widen(slack)).collect(),
        witnessed,
        witness: Witness { indices: vec![6 * 32 + 20], values: vec![1.0], ..Witness::default() },
        witnessed_discrepancy: size,
        agreement: Agreement::Unknown,
        witness_error: 0.0,
        allowance: 2e-5,
        curve: None,
        sampled: None,
        unchecked_bound: None,
        stopped: if job == 4 { Stopped::Time } else { Stopped::Tolerance },
        obstacle: None,
        sets: 1 + job as u64,
        layers: layers(),
        seconds: 0.25,
    }
}

/// The discrepancy rises from dark to bright, and the class changes in the last part.
fn outcome_along_a_factor(job: usize) -> Outcome {
    let outcome = outcome(job);
    let segment = |part: i32| {
        let [low, high] = [part, part + 1].map(|end| f64::from(32 + end) / 40.0);
        let witnessed = outcome.witnessed_discrepancy * f64::from(part + 1) / 16.0;
        Segment { factors: Interval::new(low, high), witnessed, proved: 1.01 * witnessed, same_class: Some(part < 15) }
    };
    let curve = Some(FactorCurve { anchor: 1.0, segments: (0..16).map(segment).collect() });
    Outcome { curve, witness: Witness { coordinates: vec![1.2], ..Witness::default() }, ..outcome }
}

impl Bench {
    /// Part-way through a run: 42 jobs have ended, and one of two workers is on the next.
    fn new() -> Self {
        Self::with_region("at = [6, 20], size = [2, 2], levels = 2", outcome)
    }

    fn with_region(region: &str, outcome: fn(usize) -> Outcome) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("nightly.toml");
        fs::write(
            &path,
            CAMPAIGN.replace("REGION", region).replace("DEMO", concat!(env!("CARGO_MANIFEST_DIR"), "/configs/demo")),
        )
        .unwrap();
        let plan = Plan::load(Campaign::read(&path).unwrap()).unwrap();
        let (listing, mut board) = (Arc::new(Listing::of(&plan)), Board::default());
        board.absorb(Event::Started(Snapshot::blank(listing)));
        let (max_discrepancy, stop) = (Some(1.0), Stop::Tolerance);
        let effort = Effort { seconds: 1.0, tolerance: 1e-3, memory: 1, stop, max_discrepancy, same_class: false };
        let entry = |job| match job {
            10 => Entry::failed("the solver failed".into(), effort),
            _ => Entry { finished: true, ..Entry::unfinished(outcome(job), effort) },
        };
        board.absorb(Event::Recorded(
            (0..42).map(|job| (job, entry(job).synopsis().record(&plan.variants[job % 3].require))).collect(),
        ));
        for seconds in (1..=20).map(f64::from) {
            let (witnessed, proved) = (0.8 - 0.4 / seconds, 0.9 + 2.0 / seconds);
            let progress = Progress { seconds, witnessed, proved, sets: 123_550, layers: layers() };
            board.absorb(Event::Live(Some(Live {
                elapsed: Duration::from_secs(95),
                remaining: 18,
                jobs_per_second: 0.44,
                time_left: Some(Duration::from_secs(41)),
                memory: 1 << 30,
                memory_limit: 4 << 30,
                workers: vec![Some(Activity { job: 42, key: [0; 32], progress }), None],
                ..Live::default()
            })));
        }
        board.recount();
        Self { plan, board, view: View::new(false), outcome }
    }

    /// A line break stands for Enter, and `\x1b` for Escape. Returns the last key's request.
    fn press(&mut self, keys: &str) -> Option<Request> {
        let code = |key| match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            key => KeyCode::Char(key),
        };
        let request = keys.chars().fold(None, |_, key| self.view.press(code(key).into(), &self.board));
        self.board.outcome = self.view.job_in_detail(&self.board).map(|job| (job, Some((self.outcome)(job))));
        self.view.prepare(&mut self.board, &self.plan);
        request
    }

    fn draw(&self, width: u16, height: u16, has_colour: bool) -> TestBackend {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let scene = Scene { plan: &self.plan, board: &self.board, view: &self.view, has_colour };
        terminal.draw(|frame| scene.draw(frame)).unwrap();
        terminal.backend().clone()
    }
}

const SCREENS: [(&str, &str); 7] = [
    ("overview", ""),
    ("workers", "2"),
    ("jobs", "3"),
    ("filter", "/fail"),
    ("page", "/undecided\n\n"),
    ("help", "?"),
    ("summary", "4"),
];

#[test]
fn each_screen_reads_without_colour_at_80_by_24() {
    let is_plain = |buffer: &Buffer| buffer.content.iter().all(|cell| [cell.fg, cell.bg] == [Color::Reset; 2]);
    for (name, keys) in SCREENS {
        let mut bench = Bench::new();
        bench.press(keys);
        let screen = bench.draw(80, 24, false);
        assert!(is_plain(screen.buffer()) && !is_plain(bench.draw(80, 24, true).buffer()));
        insta::assert_snapshot!(name, screen);
    }
}

#[test]
fn each_screen_draws_at_any_size_and_before_the_first_event() {
    let mut bench = Bench::new();
    for has_started in [true, false] {
        for (_, keys) in SCREENS {
            bench.view = View::new(false);
            bench.press(keys);
            for (width, height) in
                [0, 1, 59, 60, 79, 250].into_iter().flat_map(|w| [0, 15, 16, 17, 33, 70].map(|h| (w, h)))
            {
                let screen = bench.draw(width, height, true);
                let screen: String = screen.buffer().content.iter().map(|cell| cell.symbol()).collect();
                assert_eq!(screen.contains("Overview"), width >= 60 && height >= 16, "{has_started} {screen}");
            }
        }
        bench.board = Board::default();
    }
}

#[test]
fn a_factor_has_its_curve_its_witness_and_its_widening() {
    let mut bench = Bench::with_region("brightness = [0.8, 1.2]", outcome_along_a_factor);
    for (name, keys) in [("curve", "\n"), ("widening", "4")] {
        bench.press(keys);
        [(60, 16), (250, 70)].into_iter().for_each(|(width, height)| drop(bench.draw(width, height, true)));
        insta::assert_snapshot!(name, bench.draw(80, 24, false));
    }
    bench.press("1\nv");
    assert!(["╭ Image 6", "Proved original"].iter().all(|title| bench.draw(80, 24, false).to_string().contains(title)));
}

#[test]
fn a_curve_is_blank_where_its_job_did_not_get() {
    let cut_off = |job| {
        let mut outcome = outcome_along_a_factor(job);
        for segment in &mut outcome.curve.as_mut().unwrap().segments[..8] {
            (segment.witnessed, segment.proved, segment.same_class) = (0.0, f64::INFINITY, None);
        }
        outcome
    };
    let mut bench = Bench::with_region("brightness = [0.8, 1.2]", cut_off);
    bench.press("\n");
    let screen = bench.draw(80, 24, false);
    let is_dotted = |column| (0..24).any(|row| ("⠁"..="⣿").contains(&screen.buffer()[(column, row)].symbol()));
    assert!(!(0..58).any(is_dotted) && (62..76).all(is_dotted), "{screen}");
}

#[test]
fn the_list_sorts_and_filters() {
    let mut bench = Bench::new();
    let mut rows = |keys| {
        bench.press(keys);
        bench.view.jobs.rows.clone()
    };
    assert_eq!(rows("/QAT 1\n"), [4]);
    assert_eq!(rows("\x1b/error\n"), [10]);
    assert_eq!(rows("\x1bss")[0], 4);
    assert_eq!(rows("ss")[..2], [41, 40]);
    assert_eq!(rows("sr")[..2], [59, 58]);
    assert!(rows("/nothing\n\nG").is_empty());
}

#[test]
fn only_a_run_steers_and_only_an_open_job_is_skipped() {
    let mut bench = Bench::new();
    assert_eq!(
        ["x", "2x", "3Gx", "p"].map(|keys| bench.press(keys)),
        [None, Some(Request::Skip(42)), Some(Request::Skip(59)), Some(Request::TogglePause)]
    );
    bench.view.is_watcher = true;
    assert_eq!(["x", "p", "/q\n", "q"].map(|keys| bench.press(keys)), [None, None, None, Some(Request::Quit)]);
}
