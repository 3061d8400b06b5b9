//! Whole pickled modules, which the layer list must agree with.

use auditor::import::{self, ModelSpec};

use super::{IMAGE, assert_refused, fixture, small, spec};

const SEQUENCE: &str = r#"{ leaky_relu = 0.2 }, { max_pool = 3, ceil_mode = true }"#;

#[test]
fn a_sequential_states_every_layer_and_their_order() {
    let listed = small("sequence.pth", SEQUENCE, 5);
    assert!(import::load(&listed).unwrap().graph == import::load(&spec("pytorch/sequence.pth", None)).unwrap().graph);
    for (middle, cause) in [
        (r#""relu", { max_pool = 3, ceil_mode = true }"#, "LeakyReLU `1` is { leaky_relu = 0.2 }"),
        (r#"{ leaky_relu = 0.1 }, { max_pool = 3, ceil_mode = true }"#, "LeakyReLU `1`"),
        (r#"{ leaky_relu = 0.2 }, { max_pool = 2 }"#, "but the layer list has { max_pool = 2 } there"),
        (r#"{ leaky_relu = 0.2 }, { avg_pool = 3, ceil_mode = true }"#, "MaxPool2d `2`"),
        (r#"{ max_pool = 3, ceil_mode = true }"#, "LeakyReLU `1`"),
        (&format!(r#"{SEQUENCE}, "tanh""#), r#"Linear `5` is { linear = "5" }, but the layer list has "tanh""#),
    ] {
        assert_refused(&small("sequence.pth", middle, 5), cause);
    }
    let mut longer = listed.clone();
    longer.layers.as_mut().unwrap().0.push(import::Layer::Word(import::Word::Sigmoid));
    assert_refused(&longer, r#"goes on with "sigmoid""#);
}

#[test]
fn a_class_of_its_own_states_which_layers_it_holds() {
    let with = |middle: &str| {
        let layers =
            format!(r#"layers = [{{ conv = "conv", stride = 2, padding = 1 }}, {middle}, {{ linear = "fc" }}]"#);
        spec("pytorch/own_class.pth", Some(&layers))
    };
    assert_refused(&with(r#""relu", { avg_pool = 3, stride = 2, padding = 1 }"#), "ReLU6 `act`");
    assert_refused(&with(r#""relu6", { avg_pool = 2 }"#), "AvgPool2d `pool`");
    assert_refused(
        &with(r#""relu6", { avg_pool = 3, stride = 2, padding = 1, count_include_pad = false }"#),
        "AvgPool2d",
    );
}

#[test]
fn what_no_layer_list_can_say_is_refused() {
    assert_refused(&small("elu.pth", r#""relu""#, 3), "ELU is not supported");
    assert_refused(&small("training.pth", SEQUENCE, 5), "Dropout `4`: it is in training mode");
}

#[test]
fn a_sequential_gives_its_own_list() {
    let guesses = import::guess_layers(&fixture("pytorch/sequence.pth"), None, IMAGE).unwrap();
    let ModelSpec { layers, .. } = small("sequence.pth", &format!(r#"{SEQUENCE}, "flatten", "dropout""#), 5);
    assert_eq!(guesses, [layers.unwrap()]);
}
