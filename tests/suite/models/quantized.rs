//! Quantized state dicts that leave their function in doubt. Those that do not are among the recordings.

use auditor::import::{self, Engine, Layer, ModelSpec, Outputs, Word};

use super::{assert_refused, small, spec};

fn on(engine: Engine, spec: ModelSpec) -> ModelSpec {
    ModelSpec { engine: Some(engine), ..spec }
}

#[test]
fn a_dynamic_layer_after_static_ones_is_refused() {
    let spec = on(Engine::FbgemmVnni, small("fx_late_dynamic.pth", r#""relu", "flatten""#, 3));
    assert_refused(&spec, "`3` is quantized dynamically");
}

#[test]
fn a_quantizer_that_fits_two_places_is_given_to_neither() {
    for file in ["fx_sigmoid.pth", "fx_float_sigmoid.pth"] {
        assert_refused(
            &on(Engine::FbgemmVnni, small(file, r#""sigmoid", "flatten""#, 3)),
            r#"how "sigmoid" is quantized"#,
        );
    }
    for middle in [r#"{ max_pool = 2 }, "flatten", "dropout""#, r#"{ max_pool = 2 }, "flatten""#] {
        assert_refused(&on(Engine::FbgemmVnni, small("fx_idle_scale.pth", middle, 3)), "in more than one way");
    }
    let late = spec("pytorch/eager_late_sigmoid.pth", Some(r#"layers = [{ conv = "1" }, "sigmoid"]"#));
    assert_refused(&on(Engine::FbgemmVnni, late), r#"write "dequantize""#);
}

#[test]
fn the_fused_modules_of_onednn_are_refused() {
    let sum = small("onednn_sum.pth", r#"{ residual = [{ conv = "1.conv" }] }, "flatten""#, 3);
    assert_refused(&on(Engine::OnednnVnni, sum.clone()), "onednn fused { residual");
    assert_refused(&on(Engine::FbgemmVnni, sum), "no place for each of FX's quantizers");
    let curve = small("onednn_tanh.pth", r#""flatten", { linear = "2" }, "tanh""#, 4);
    assert_refused(&on(Engine::OnednnVnni, curve), r#"may have fused { linear = "2" } with the "tanh""#);
}

#[test]
fn groups_of_four_are_refused_only_where_they_might_saturate() {
    let fours = spec("pytorch/eager_fours.pth", Some(r#"layers = [{ conv = "0" }, { conv = "1", groups = 2 }]"#));
    assert_refused(&on(Engine::OnednnAvx2, fours.clone()), "multiples of eight");
    import::load(&on(Engine::OnednnVnni, fours)).unwrap();
}

#[test]
fn a_softmax_that_may_be_quantized_leaves_only_the_logits() {
    let mut spec = on(Engine::FbgemmVnni, small("fx_softmax.pth", r#""flatten""#, 2));
    spec.layers.as_mut().unwrap().0.push(Layer::Word(Word::Softmax));
    assert!(import::load(&spec).unwrap().softmax_stripped);
    assert_refused(&ModelSpec { outputs: Outputs::Probabilities, ..spec }, "its softmax may be quantized");
}

#[test]
fn the_activation_range_must_fit_the_stored_scales() {
    let spec = on(Engine::Simulated, small("seven_bits.pth", r#""relu", "flatten""#, 3));
    assert_eq!(import::needs(&spec.file, None).unwrap().activation_range, Some([0, 127]));
    for range in [[0, 255], [-128, 127], [-64, 63]] {
        assert_refused(&ModelSpec { activation_range: Some(range), ..spec.clone() }, "over the codes [0, 127]");
    }
}
