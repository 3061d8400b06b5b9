//! `auditor repair`, and the remedies that a report gives.

mod formats;
mod remedies;
mod rounds;

use std::fs;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Finished, Scratch};

/// The demo's models on four of its pictures, with its calibration pictures beside them.
fn demo(variant: &str, require: &str) -> Scratch {
    let scratch = Scratch::with_demo_files();
    let campaign = format!(
        "[input]\nmean = 0.5\nstd = 0.5\n[images]\nsource = 'pictures'\nselect = '0,5,10,15'\n\
         [original]\nfile = 'float.pth'\nlayers = 'layers.toml'\n[[variant]]\nname = 'small'\n{variant}\n\
         [[region]]\nname = 'corner'\nsize = [1, 1]\nchannels = [0]\nradius = 0.05\n[require]\n{require}\n"
    );
    scratch.write("campaign.toml", campaign);
    scratch
}

/// `options` are separated by spaces.
fn repair(scratch: &Scratch, options: &str) -> Finished {
    scratch.run(["repair", "campaign.toml", "--variant", "small"].into_iter().chain(options.split(' ')))
}

/// The median discrepancy on the held-out images, before and after.
#[track_caller]
fn held_out_medians(finished: &Finished) -> [f64; 2] {
    let (_, table) = finished.stdout.split_once("held out  ").unwrap_or_else(|| panic!("{finished:?}"));
    ["before", "after"].map(|row| table.split_once(row).unwrap().1.split_whitespace().next().unwrap().parse().unwrap())
}

fn uniform(count: usize, seed: u64) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-1.0..1.0)).collect()
}

#[track_caller]
fn assert_no_scratch_is_left(scratch: &Scratch) {
    let names: Vec<_> = fs::read_dir(scratch.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert!(names.iter().all(|name| !name.as_encoded_bytes().starts_with(b".")), "{names:?}");
}
