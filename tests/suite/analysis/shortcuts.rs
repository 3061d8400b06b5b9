//! Each shortcut, on against off: it is taken, and both jobs close on the same true ranges.

use std::sync::Arc;

use auditor::{
    analysis::{Method, Outcome, Requirement, Stopped, Subject, Unwatched},
    graph::{Graph, Shape, Window},
    heuristics::{Shortcut, Shortcuts},
};

use super::{
    around,
    graphs::{self, Maker},
    settings,
    soundness::assert_true,
};

/// Returns the outcomes with the shortcut and without.
fn on_and_off(shortcut: Shortcut, pair: [Graph; 2], free: usize, radius: f64, tolerance: f64) -> [Outcome; 2] {
    let image = graphs::image(&mut graphs::random(1), pair[0].input_shape().len());
    let region = around(&image, 0..free, radius);
    // Over so few inputs, bounds at corners would take the place of these.
    let replaced = [Shortcut::HullPlanes, Shortcut::Slabs, Shortcut::BoxClipping].contains(&shortcut);
    let others = || if replaced { Shortcuts::default().without(Shortcut::Corners) } else { Shortcuts::default() };
    let [on, off] = [others(), others().without(shortcut)].map(|shortcuts| {
        let shortcuts = Arc::new(shortcuts);
        let mut subject = Subject::new(&pair[0], &image).with_shortcuts(shortcuts.clone());
        let outcome = subject.audit(&pair[1], &region, &settings(Method::Auto, tolerance), None, &Unwatched).unwrap();
        assert_eq!(shortcuts.was_taken(shortcut), shortcuts.allows(shortcut), "{shortcut:?}");
        assert_eq!(outcome.stopped, Stopped::Tolerance, "{shortcut:?}");
        assert_true(&outcome, &pair, &image, &region, Requirement::default(), &format!("{shortcut:?}"));
        outcome
    });
    for (ours, theirs) in [(&on, &off), (&off, &on)] {
        for (proved, &seen) in ours.proved.iter().zip(&theirs.witnessed) {
            assert_eq!(proved.widen(1e-12).hull(seen), proved.widen(1e-12), "{shortcut:?}");
        }
    }
    [on, off]
}

fn dense_pair(inputs: usize, width: usize, noise: f32) -> [Graph; 2] {
    [0.0, noise].map(|noise| {
        Maker::new(Shape::vector(inputs), 3, noise).dense(width).relu().dense(width).relu().dense(2).finish()
    })
}

#[test]
fn screening_channels_changes_no_bound() {
    let pair = [0.0, 0.1].map(|noise| {
        let (mut maker, kernel) = (Maker::new(Shape::new(1, 4, 4), 2, noise), Window::sliding([3, 3]).padded([1, 1]));
        maker.conv(kernel, 1, 8).relu().conv(kernel, 1, 128).relu().conv(kernel, 1, 128).relu().dense(2).finish()
    });
    let [on, off] = on_and_off(Shortcut::ChannelScreening, pair, 5, 0.01, 1e-4);
    assert!(on.proved.iter().zip(&off.proved).all(|(a, b)| (a.low - b.low).abs().max((a.high - b.high).abs()) < 1e-9));
    assert_eq!(on.layers, off.layers);
}

#[test]
fn pairing_saves_sets() {
    let [on, off] = on_and_off(Shortcut::Pairing, dense_pair(3, 6, 1e-4), 3, 1.0, 1e-2);
    assert!(on.sets < off.sets);
}

#[test]
fn hull_planes_keep_the_ranges() {
    on_and_off(Shortcut::HullPlanes, dense_pair(6, 14, 0.3), 6, 0.4, 1e-4);
}

#[test]
fn bounds_at_corners_keep_the_ranges() {
    for (inputs, width, noise) in [(2, 24, 0.3), (4, 16, 0.3), (6, 8, 0.3), (5, 12, 1e-3)] {
        on_and_off(Shortcut::Corners, dense_pair(inputs, width, noise), inputs, 0.6, 1e-3);
    }
}

/// The four inputs act through two values, so all kinks lean alike.
#[test]
fn oblique_splits_save_sets() {
    let pair = [0.0, 0.05].map(|noise| {
        Maker::new(Shape::vector(4), 5, noise).dense(2).dense(60).relu().dense(30).relu().dense(1).finish()
    });
    let [on, off] = on_and_off(Shortcut::ObliqueSplits, pair, 4, 0.8, 5e-2);
    assert!(on.sets < off.sets);
}

#[test]
fn clipping_boxes_keeps_the_ranges() {
    on_and_off(Shortcut::BoxClipping, dense_pair(3, 24, 0.3), 3, 0.8, 1e-5);
}

/// The six inputs act through two values, so two directions serve all neurons.
#[test]
fn direction_splits_keep_the_ranges() {
    let pair = [0.0, 0.05].map(|noise| {
        Maker::new(Shape::vector(6), 5, noise).dense(2).dense(60).relu().dense(30).relu().dense(1).finish()
    });
    on_and_off(Shortcut::Slabs, pair, 6, 0.4, 1e-2);
}
