//! Files that are damaged, mistaken or built to exhaust the reader.

use std::{
    fs,
    io::{Cursor, Write},
    panic,
};

use auditor::import::{self, ModelSpec};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use zip::{ZipWriter, write::SimpleFileOptions};

use super::{
    IMAGE, Recorded, assert_refused, fixture, image,
    onnx::{Chain, floats, ints},
    outputs, spec,
};
use crate::support::Scratch;

#[track_caller]
fn assert_bytes_refused(bytes: &[u8], cause: &str) {
    let scratch = Scratch::new();
    assert_refused(&ModelSpec { file: scratch.write("model", bytes), ..spec("", Some("mobile.toml")) }, cause);
}

fn archive(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        zip.start_file(format!("model/{name}"), SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn checkpoint(instructions: &[u8]) -> Vec<u8> {
    archive(&[("data.pkl", &[b"\x80\x02", instructions, b"."].concat()), ("data/0", &[0; 4])])
}

#[test]
fn a_mistaken_file_is_named() {
    assert_bytes_refused(b"", "empty");
    assert_bytes_refused(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS");
    assert_bytes_refused(b"<!DOCTYPE html><html>", "HTML");
    assert_bytes_refused(b"\x89HDF\r\n", "Keras");
    assert_bytes_refused(b"\x80\x02}.", "not one that `torch.save` wrote");
    assert_bytes_refused(&archive(&[("data.pkl", b""), ("constants.pkl", b"")]), "TorchScript");
    assert_bytes_refused(&checkpoint(b"cos\nsystem\nU\x04true\x85R"), "no state dict");
}

#[test]
fn a_truncated_file_is_named() {
    let safetensors = crate::support::project("configs/demo/half.safetensors");
    for file in [fixture("legacy.pth"), fixture("mobile_fx.pth"), fixture("keras.onnx"), safetensors] {
        let bytes = fs::read(file).unwrap();
        for length in [40, bytes.len() / 2, bytes.len() - 1] {
            assert_bytes_refused(&bytes[..length], "truncated");
        }
    }
}

#[test]
fn a_header_that_claims_a_terabyte_is_refused() {
    let terabyte = (1u64 << 40).to_le_bytes();
    assert_bytes_refused(&[&terabyte[..], b"{}"].concat(), "claims too much");
    assert_bytes_refused(b"\x08\x07\x3a\x80\x80\x80\x80\x80\x20", "truncated");
    assert_bytes_refused(&checkpoint(&[b"\x8e", &terabyte[..]].concat()), "truncated");
    assert_refused(&Chain::new(&[1, 2]).then("Add", vec![floats(&[1 << 20, 1 << 20], &[])], vec![]).spec(), "limit");
    assert_refused(&Chain::new(&[1, 1 << 40]).then("Relu", vec![], vec![]).spec(), "limit");
    assert_refused(&Chain::new(&[1, 1]).then("Expand", vec![ints(&[1 << 14, 1 << 14])], vec![]).spec(), "limit");
    // One stored value, repeated 2²⁷ times by a stride of 0.
    let repeated =
        b"}U\x080.weightctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010NK\x01tQ\
        K\x00J\x00\x00\x00\x08\x85K\x00\x85tRs";
    assert_bytes_refused(&checkpoint(repeated), "claims more values");
}

#[test]
fn a_zip_bomb_is_refused_before_it_is_unpacked() {
    let mut bytes = archive(&[("data.pkl", &[0; 1000])]);
    let directory = bytes.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
    bytes[directory + 24..][..4].copy_from_slice(&(1u32 << 31).to_le_bytes());
    assert_bytes_refused(&bytes, "would unpack to 2147483648 bytes");
}

#[test]
fn deep_nesting_and_shared_references_are_bounded() {
    assert_bytes_refused(
        &checkpoint(&[b"}U\x01a".repeat(100_000), b"N".into(), b"s".repeat(100_000)].concat()),
        "nest deeper",
    );
    // Each list holds the one before it twice.
    assert_bytes_refused(&checkpoint(&[b"]", &b"2\x86".repeat(1000)[..]].concat()), "no state dict");
    assert_bytes_refused(&checkpoint(&b"N".repeat(3_000_000)), "limit of 2097152 instructions");
    // A module that is its own child.
    assert_bytes_refused(&checkpoint(b"cm\nM\n)\x81q\x00}U\x08_modules}U\x01ah\x00ssb"), "nest deeper");
    let mut graph = Vec::new();
    for tag in [0x0a, 0x2a, 0x32].repeat(10).into_iter().rev().chain([0x3a]) {
        graph.splice(..0, [tag, graph.len() as u8]);
    }
    assert_bytes_refused(&[b"\x08\x07", &graph[..]].concat(), "nest deeper");
}

/// Changes a few bytes, as often in small numbers and names as anywhere.
pub fn mutated(mut bytes: Vec<u8>, random: &mut ChaCha8Rng) -> Vec<u8> {
    for _ in 0..random.random_range(1..=3) {
        let (place, other) = (random.random_range(0..bytes.len()), random.random_range(0..bytes.len()));
        match random.random_range(0..6) {
            0 => bytes[place] = random.random(),
            1 => bytes[place] ^= 1 << random.random_range(0..8),
            2 => bytes[place] = [0, 1, 2, 0x7f, 0x80, 0xff][random.random_range(0..6)],
            3 => bytes[place] = bytes[place].wrapping_add(1),
            4 => bytes[place] = bytes[place].wrapping_sub(1),
            _ => bytes[place] = bytes[other],
        }
    }
    bytes
}

/// `FUZZ_ROUNDS` sets how many changed copies of each file are read.
#[test]
fn no_changed_file_causes_a_panic() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(25, |rounds| rounds.parse().unwrap());
    let (scratch, mut loaded) = (Scratch::new(), 0);
    scratch.write("mobile.onnx.data", fs::read(fixture("mobile.onnx.data")).unwrap());
    for run in Recorded::all() {
        let (original, spec) =
            (fs::read(fixture(&run.file)).unwrap(), ModelSpec { file: scratch.path("model"), ..run.spec() });
        for seed in 0..rounds {
            let mut random = ChaCha8Rng::seed_from_u64(seed << 8 | run.engine.map_or(0, |engine| engine as u64));
            scratch.write("model", mutated(original.clone(), &mut random));
            let result = panic::catch_unwind(|| {
                if seed % 16 == 0 {
                    _ = (import::needs(&spec.file, None), import::guess_layers(&spec.file, None, IMAGE));
                }
                import::load(&spec).map(|model| outputs(&model, &image(0))).is_ok()
            });
            loaded +=
                usize::from(result.unwrap_or_else(|_| panic!("{} on {:?} with seed {seed}", run.file, run.engine)));
        }
    }
    assert!(loaded > 0);
}
