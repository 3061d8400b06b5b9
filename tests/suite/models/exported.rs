//! Programs from `torch.export.save`.

use std::{fs, panic};

use auditor::{
    graph::Shape,
    import::{self, Arithmetic, Engine, ModelSpec, Needs, Outputs},
};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::{IMAGE, Recorded, assert_refused, fixture, image, outputs, spec};
use crate::support::Scratch;

#[test]
fn a_program_says_what_it_needs() {
    let needs = |file| import::needs(&fixture(file), None).unwrap();
    assert_eq!(needs("pytorch/mobile.pt2"), Needs { input: Some(IMAGE), ..Needs::default() });
    assert_eq!(needs("pytorch/pt2e.pt2").engines, [Engine::Xnnpack, Engine::Simulated]);
    assert_refused(&spec("pytorch/pt2e.pt2", None), "set `engine` to one of xnnpack, simulated");
    let larger = ModelSpec { input: Some(Shape::new(3, 9, 9)), ..spec("pytorch/mobile.pt2", None) };
    assert_refused(&larger, "its input is 3×8×8, but the images are 3×9×9");
}

#[test]
fn xnnpack_runs_a_whole_annotated_graph_on_codes() {
    let model = import::load(&ModelSpec { engine: Some(Engine::Xnnpack), ..spec("pytorch/pt2e.pt2", None) }).unwrap();
    assert_eq!((model.arithmetic, model.float_layers()), (Arithmetic::Integer(Engine::Xnnpack), vec![]));
}

#[test]
fn a_quantized_softmax_is_kept_only_for_probabilities() {
    let simulated = ModelSpec { engine: Some(Engine::Simulated), ..spec("pytorch/softmax.pt2", None) };
    let logits = import::load(&simulated).unwrap();
    let probabilities = import::load(&ModelSpec { outputs: Outputs::Probabilities, ..simulated }).unwrap();
    assert!(logits.softmax_stripped && probabilities.graph.gives_probabilities());
    let powers: Vec<_> = outputs(&logits, &image(0)).into_iter().map(f64::exp).collect();
    let rounded = powers.iter().map(|power| (256.0 * power / powers.iter().sum::<f64>()).round() / 256.0);
    assert_eq!(outputs(&probabilities, &image(0)), rounded.collect::<Vec<_>>());
}

#[test]
fn a_refusal_names_the_operator() {
    for (file, cause) in [
        ("mish", "at the operator mish of `mish`: it is not supported"),
        ("layer_norm", "the operator layer_norm is not supported: models with layer norm"),
        ("view", "in place through a view"),
        ("training", "model.eval()"),
    ] {
        assert_refused(&spec(&format!("pytorch/{file}.pt2"), None), cause);
    }
}

/// Random bytes mostly break the JSON, so this changes only its numbers. `FUZZ_ROUNDS` sets how often.
#[test]
fn no_changed_number_in_a_graph_causes_a_panic() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
    let (scratch, mut loaded, mut refused) = (Scratch::new(), 0, 0);
    for run in Recorded::all().into_iter().filter(|run| run.file.ends_with(".pt2")) {
        let (original, spec) =
            (fs::read(fixture(&run.file)).unwrap(), ModelSpec { file: scratch.path("model"), ..run.spec() });
        let starts_number = |&at: &usize| original[at].is_ascii_digit() && b" [_-".contains(&original[at - 1]);
        let numbers: Vec<_> = (1..original.len()).filter(starts_number).collect();
        for seed in 0..rounds {
            let (mut random, mut bytes) = (ChaCha8Rng::seed_from_u64(seed), original.clone());
            for _ in 0..random.random_range(1..=3) {
                let at = *numbers.choose(&mut random).unwrap();
                bytes[at] = random.random_range(b'0'..=b'9');
                if bytes[at - 1] == b' ' {
                    bytes[at - 1] = *b"   -19".choose(&mut random).unwrap();
                }
            }
            scratch.write("model", bytes);
            let result = panic::catch_unwind(|| import::load(&spec).map(|model| outputs(&model, &image(0))).is_ok());
            match result.unwrap_or_else(|_| panic!("{} on {:?} with seed {seed}", run.file, run.engine)) {
                true => loaded += 1,
                false => refused += 1,
            }
        }
    }
    assert!(loaded > 0 && refused > 0);
}
