//! Each kind of file is damaged, and then repaired against itself as it was.

use std::{
    fs,
    io::{self, Cursor},
    path::Path,
};

use auditor::{
    campaign::{Campaign, Plan},
    graph::{Graph, Op, Quantizer},
    import::{Model, stored::Place},
};

use super::{held_out_medians, repair, uniform};
use crate::support::{Scratch, assert_contains, float_bytes, npy, project};

const IMAGES: usize = 240;

struct Case {
    scratch: Scratch,
    copy: String,
}

impl Case {
    /// The variant starts as a copy of the original. `keys` describe both.
    fn new(fixture: &str, keys: &str) -> Self {
        let (scratch, original) = (Scratch::new(), project("tests/fixtures").join(fixture));
        let name = original.file_name().unwrap().to_str().unwrap();
        scratch.write(name, fs::read(&original).unwrap());
        if let Ok(data) = fs::read(original.with_added_extension("data")) {
            scratch.write(&format!("{name}.data"), data);
        }
        let (shape, len) = if name.ends_with("tflite") { ("4, 5, 7", 140) } else { ("3, 8, 8", 192) };
        scratch
            .write("images.npy", npy("<f4", &format!("({IMAGES}, {shape})"), &float_bytes(uniform(IMAGES * len, 1))));
        let keys = keys.replace("FIXTURES", project("tests/fixtures/models").to_str().unwrap());
        let campaign = format!(
            "[images]\nsource = 'images.npy'\nlayout = 'chw'\nselect = '0-3'\n[original]\nfile = '{}'\n{keys}\n\
             [[variant]]\nname = 'small'\nfile = '{name}'\n{keys}\n\
             [[region]]\nname = 'point'\nradius = 0.0\n[require]\nmax_discrepancy = 1e6\n",
            original.display()
        );
        scratch.write("campaign.toml", campaign);
        Self { copy: format!("repaired-{name}"), scratch }
    }

    /// The variant, or else its repaired copy.
    fn load(&self, file: Option<&str>) -> (Model, Vec<u8>) {
        let mut campaign = Campaign::read(&self.scratch.path("campaign.toml")).unwrap();
        let path = &mut campaign.variants[0].model.spec.file;
        *path = file.map_or(path.clone(), |file| self.scratch.path(file));
        let bytes = fs::read(path).unwrap();
        (Plan::load(campaign).unwrap().variants.remove(0).model, bytes)
    }

    fn change(&self, place: &Place, change: impl Fn(usize, f64) -> f64) {
        let campaign = Campaign::read(&self.scratch.path("campaign.toml")).unwrap();
        let path = place
            .external
            .as_ref()
            .map_or(campaign.variants[0].model.spec.file.clone(), |name| self.scratch.path(name));
        let mut file = fs::read(&path).unwrap();
        for (position, index) in place.indices().into_iter().enumerate() {
            let number = change(position, place.get(&file, index).unwrap());
            place.set(&mut file, index, number).unwrap();
        }
        fs::write(path, file).unwrap();
    }

    /// Shrinks every third weight. That leaves a zip archive's checksums stale, which its readers do not check.
    fn damage_weights(&self) {
        for layer in self.load(None).0.storage.layers {
            let weights = layer.operands.weights.unwrap_or_else(|| panic!("{}: {}", self.copy, layer.name));
            self.change(&weights.place, |position, number| if position % 3 == 0 { 0.6 * number } else { number });
        }
    }

    /// Returns the command's output.
    #[track_caller]
    fn assert_repaired(&self, share_left: f64) -> String {
        let finished = repair(&self.scratch, &format!("--to {}", self.copy)).expect_status(0);
        let [before, after] = held_out_medians(&finished);
        assert!(after <= share_left * before && before > 0.0, "{}: {}", self.copy, finished.stdout);
        assert!(!finished.stdout.contains("left as they are"), "{}: {}", self.copy, finished.stdout);

        let ((old, old_bytes), (new, new_bytes)) = (self.load(None), self.load(Some(&self.copy)));
        assert_contains(&finished.stdout, &new.sha256);
        assert_eq!((old.arithmetic, old.parameters), (new.arithmetic, new.parameters));
        assert!(zeros(&old.graph).iter().zip(zeros(&new.graph)).all(|(&old, new)| new || !old), "{}", self.copy);
        assert!(old_bytes.len() == new_bytes.len() || !old.external_files.is_empty(), "{}", self.copy);
        assert_checksums_hold(&new_bytes);
        finished.stdout
    }
}

fn zeros(graph: &Graph) -> Vec<bool> {
    let filters = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::Conv(conv) => Some(&conv.filter),
        _ => Some(&node.real_counterpart()?.conv.filter),
    });
    filters.flat_map(|filter| filter.weights.iter().map(|&weight| weight == 0.0)).collect()
}

fn assert_checksums_hold(file: &[u8]) {
    let config = zip::read::Config { archive_offset: zip::read::ArchiveOffset::Known(0) };
    if file.starts_with(b"PK\x03\x04") {
        let mut archive = zip::ZipArchive::with_config(config, Cursor::new(file)).unwrap();
        for index in 0..archive.len() {
            let mut contents = Vec::new();
            io::copy(&mut archive.by_index(index).unwrap(), &mut contents).unwrap();
            assert_checksums_hold(&contents);
        }
    }
}

fn assert_all_repaired(cases: &[(&str, &str)]) {
    for (fixture, keys) in cases {
        let case = Case::new(fixture, keys);
        case.damage_weights();
        case.assert_repaired(0.25);
    }
}

const STRIDED: &str = "layers = [{ conv = '0', stride = 4 }, 'flatten', { linear = '2' }]";

#[test]
fn state_dicts_are_repaired_in_place() {
    assert_all_repaired(&[
        ("models/legacy.pth", "layers = 'FIXTURES/mobile.toml'"),
        ("models/two_models.pth", "layers = 'FIXTURES/mobile.toml'\nkey = 'ema'"),
        ("models/residual_pruned_masks.pth", "layers = 'FIXTURES/padded.toml'"),
        ("models/residual_eager.pth", "layers = 'FIXTURES/projected.toml'\nengine = 'qnnpack'"),
        ("models/mobile_fx.pth", "layers = 'FIXTURES/mobile.toml'\nengine = 'fbgemm-avx2'"),
        (
            "models/residual_prepared.pth",
            "layers = 'FIXTURES/projected.toml'\nengine = 'simulated'\nactivation_range = [0, 255]",
        ),
        ("models/pytorch/torchao_groups.pth", STRIDED),
    ]);
}

#[test]
fn onnx_files_are_repaired_in_place() {
    assert_all_repaired(&[
        ("models/keras.onnx", ""),
        ("models/residual_qdq.onnx", "engine = 'onnxruntime-avx2'"),
        ("models/residual_signed.onnx", "engine = 'simulated'"),
        ("models/mobile_qoperator.onnx", "engine = 'onnxruntime-vnni'"),
    ]);
}

#[test]
fn exported_programs_and_tflite_files_are_repaired_in_place() {
    assert_all_repaired(&[
        ("models/pytorch/mobile.pt2", ""),
        ("models/pytorch/pt2e.pt2", "engine = 'xnnpack'"),
        ("models/pytorch/torchao_rows.pt2", ""),
        ("drawn/depthwise.tflite", "engine = 'litert-builtin'"),
        ("drawn/residual.tflite", "engine = 'litert-xnnpack'"),
    ]);
}

#[test]
fn external_data_is_copied_under_a_name_of_its_own() {
    let case = Case::new("models/mobile.onnx", "");
    case.damage_weights();
    let data = fs::read(case.scratch.path("mobile.onnx.data")).unwrap();
    let taken = case.scratch.write("repaired-mobile.onnx.data", "mine");
    assert_contains(&repair(&case.scratch, "--to repaired-mobile.onnx").expect_status(2).stderr, ".onnx.data exists");
    fs::remove_file(&taken).unwrap();

    case.assert_repaired(0.25);
    assert_eq!(fs::read(case.scratch.path("mobile.onnx.data")).unwrap(), data);
    let names = case.load(Some(&case.copy)).0.external_files;
    assert_eq!(names.iter().map(|path| path.file_name()).collect::<Vec<_>>(), [Path::new(&taken).file_name()]);
    assert_eq!(fs::read(taken).unwrap().len(), data.len());
}

#[test]
fn a_range_that_clamps_is_widened_in_every_format() {
    for (fixture, keys) in [
        ("models/residual_eager.pth", "layers = 'FIXTURES/projected.toml'\nengine = 'fbgemm-vnni'"),
        ("models/residual_qdq.onnx", "engine = 'onnxruntime-vnni'"),
        ("models/mobile_qoperator.onnx", "engine = 'onnxruntime-vnni'"),
        ("models/pytorch/pt2e.pt2", "engine = 'xnnpack'"),
        ("drawn/residual.tflite", "engine = 'litert-xnnpack'"),
    ] {
        let case = Case::new(fixture, keys);
        let first_scale = |model: &Model| {
            let outputs = model.graph.nodes().iter().filter_map(|node| match &node.op {
                Op::IntConv(conv) => Some(conv.output),
                _ => None,
            });
            outputs.map(|Quantizer { scale, .. }| scale).next().unwrap()
        };
        let model = case.load(None).0;
        let mentions = model.storage.quantizers.iter().filter(|quantizer| quantizer.scale == first_scale(&model));
        let narrow = first_scale(&model) / 8.0;
        for place in mentions.flat_map(|quantizer| quantizer.scales.iter().flatten()) {
            case.change(place, |_, _| narrow.into());
        }
        assert_contains(&case.assert_repaired(0.5), "widened the range of");
        assert!(first_scale(&case.load(Some(&case.copy)).0) > 2.0 * narrow, "{fixture}");
    }
}

#[test]
fn compressed_tensors_are_refused_by_their_cause() {
    let case = Case::new("models/residual_pruned_masks.pth", "layers = 'FIXTURES/padded.toml'");
    let path = case.scratch.path("residual_pruned_masks.pth");
    let config = zip::read::Config { archive_offset: zip::read::ArchiveOffset::Known(0) };
    let mut archive = zip::ZipArchive::with_config(config, Cursor::new(fs::read(&path).unwrap())).unwrap();
    let mut deflated = zip::ZipWriter::new(fs::File::create(&path).unwrap());
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).unwrap();
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        deflated.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        io::copy(&mut entry, &mut deflated).unwrap();
    }
    deflated.finish().unwrap();
    assert_contains(&repair(&case.scratch, "--to copy.pth").expect_status(2).stderr, "they are compressed");
    assert!(!case.scratch.path("copy.pth").exists());
}
