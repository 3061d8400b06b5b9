//! Every format of images, its limits, and its damaged forms.

mod photos;

use std::{fs, io::Cursor, path::Path};

use anyhow::Context;
use auditor::{
    dataset::{ClassNames, Dataset, Layout, Normalisation, Pixels, Property, Selection, Source, Split},
    graph::Shape,
};
use flate2::{Compression, write::GzEncoder};
use image::{DynamicImage, ImageFormat, RgbImage};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use crate::support::{Scratch, assert_contains, float_bytes, npy, project, refusal};

const LABELS: [u8; 2] = [3, 8];

/// The image that the Python batches in the fixtures hold at this index.
fn planar(image: usize) -> Vec<u8> {
    (image * 3072..(image + 1) * 3072).map(|index| (index % 251) as u8).collect()
}

fn interleaved(image: usize) -> Vec<u8> {
    let planar = planar(image);
    (0..3072).map(|index| planar[index % 3 * 1024 + index / 3]).collect()
}

fn picture(image: usize) -> DynamicImage {
    RgbImage::from_raw(32, 32, interleaved(image)).unwrap().into()
}

fn encode(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    picture.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn png(picture: impl Into<DynamicImage>) -> Vec<u8> {
    encode(picture, ImageFormat::Png)
}

fn binary_batch() -> Vec<u8> {
    [vec![LABELS[0]], planar(0), vec![LABELS[1]], planar(1)].concat()
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(project("tests/fixtures/images").join(name)).unwrap()
}

/// As Python 2 pickled the published batches: every string is bytes.
fn python2_batch() -> Vec<u8> {
    let start = b"\x80\x02}(U\x06labels](K\x03K\x08eU\x04datacnumpy.core.multiarray\n_reconstruct\n\
        cnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x02M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R\x89T\x00\x18\x00\x00";
    [&start[..], &planar(0), &planar(1), b"tbu."].concat()
}

/// Each entry has a name, the size that its header claims, and its bytes.
fn archive(entries: &[(&str, u64, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for &(name, size, bytes) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        builder.append_data(&mut header, name, bytes).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

fn csv(separator: &str) -> String {
    let row = |image| [&LABELS[image..=image], &planar(image)].concat().iter().map(u8::to_string).collect::<Vec<_>>();
    format!("{}\n{}\n", row(0).join(separator), row(1).join(separator))
}

fn single_files() -> Vec<(&'static str, Vec<u8>)> {
    let (planar, interleaved) = ([0, 1].map(planar).concat(), [0, 1].map(interleaved).concat());
    let wide: Vec<u8> = planar.iter().flat_map(|&pixel| i32::from(pixel).to_be_bytes()).collect();
    vec![
        ("test_batch.bin", binary_batch()),
        ("test_batch", python2_batch()),
        ("protocol2", fixture("batch_protocol_2")),
        ("fortran.pkl", fixture("batch_protocol_4")),
        ("protocol5", fixture("batch_protocol_5")),
        ("cifar.tar.gz", archive(&[("c/readme.html", 6, b"<html>"), ("c/test_batch.bin", 6146, &binary_batch())])),
        ("first.npy", npy("|u1", "(2, 3, 32, 32)", &planar)),
        ("last.npy", npy("|u1", "(2, 32, 32, 3)", &interleaved)),
        ("flat.npy", npy(">i4", "(2, 3072)", &wide)),
        ("rows.csv", csv(",").into()),
    ]
}

fn load(path: impl AsRef<Path>) -> anyhow::Result<Dataset> {
    Source::at(path.as_ref()).load()
}

#[track_caller]
fn assert_is_the_pair(dataset: &Dataset) {
    assert_eq!((dataset.shape(), dataset.count()), (Shape::new(3, 32, 32), 2));
    for (image, label) in LABELS.into_iter().enumerate() {
        assert!(dataset.read(image).unwrap() == Pixels::Bytes(planar(image)));
        assert!(dataset.label(image).is_none_or(|found| found == usize::from(label)));
    }
}

#[test]
fn every_lossless_format_gives_the_same_images() {
    let scratch = Scratch::new();
    for (name, bytes) in single_files() {
        let dataset = load(scratch.write(name, bytes)).unwrap();
        assert_is_the_pair(&dataset);
        assert_eq!(dataset.is_labelled(), !name.ends_with(".npy"), "{name}");
    }
    let files = [scratch.write("loose/9.png", png(picture(0))), scratch.write("loose/10.PNG", png(picture(1)))];
    scratch.write("loose/._9.png", "what macOS leaves behind");
    scratch.write("data/cifar-10-batches-py/test_batch", python2_batch());
    for folder in ["loose", "data", "data/cifar-10-batches-py"] {
        assert_is_the_pair(&load(scratch.path(folder)).unwrap());
    }
    assert_is_the_pair(&Source { paths: files.into(), ..Source::default() }.load().unwrap());
    assert_eq!(load(scratch.path("data")).unwrap().class_name(8), "ship");
}

#[test]
fn the_training_split_is_read_in_order_and_only_on_request() {
    let (scratch, batch) = (Scratch::new(), binary_batch());
    let (first, second) = batch.split_at(3073);
    scratch.write("folder/data_batch_1.bin", first);
    scratch.write("folder/data_batch_2.bin", second);
    scratch.write("a.tgz", archive(&[("data_batch_2.bin", 3073, second), ("data_batch_1.bin", 3073, first)]));
    for path in ["folder", "a.tgz"].map(|name| scratch.path(name)) {
        assert_contains(&refusal(load(&path)), "split = \"train\"");
        assert_is_the_pair(&Source { split: Some(Split::Train), ..Source::at(path) }.load().unwrap());
    }
}

#[test]
fn class_folders_take_the_labels_of_the_model() {
    let scratch = Scratch::new();
    scratch.write("cat/a.png", png(picture(0)));
    scratch.write("ship/a.png", png(picture(1)));
    let mut dataset = load(scratch.path("")).unwrap();
    dataset.fit_classes(2);
    assert_eq!((dataset.label(1), dataset.class_name(1)), (Some(1), "ship".into()));
    assert_contains(
        &refusal(dataset.clone().name_classes(&ClassNames::listed(&["ship", "dog"]))),
        "`cat` is not among",
    );
    dataset.fit_classes(10);
    assert_is_the_pair(&dataset);
}

#[test]
fn pictures_nested_in_a_class_come_in_the_order_of_torchvision() {
    let scratch = Scratch::new();
    let names = ["a/z.png", "a/b/1.png", "a/b c/1.png", "a/b/c/0.png", "b/deep/er/0.png"];
    for (level, name) in (0..).zip(names) {
        scratch.write(name, png(image::GrayImage::from_pixel(1, 1, [level].into())));
    }
    let dataset = load(scratch.path("")).unwrap();
    assert_eq!(dataset.count(), names.len());
    for image in 0..names.len() {
        assert_eq!(
            (dataset.read(image).unwrap(), dataset.label(image)),
            (Pixels::Bytes(vec![image as u8]), Some(image / 4))
        );
    }
    scratch.write("b/deep/photo.webp", "RIFF");
    assert_contains(&refusal(load(scratch.path(""))), "photo.webp is a picture, but neither PNG nor JPEG");
}

#[test]
fn the_headers_and_index_that_pandas_writes_are_no_image() {
    let scratch = Scratch::new();
    for text in [
        "0,1,2,3,4\n7,9,8,6,5\n",
        ",0,1,2,3,4\n0,7,9,8,6,5\n",
        "0,0,1,2,3\n7,9,8,6,5\n",
        "0,1,2,3,0\n9,8,6,5,7\n",
        "0,1,2,3,label\n9,8,6,5,7\n",
        "Unnamed: 0.1,index,label,0,1,2,3\n0,0,7,9,8,6,5\n",
    ] {
        let dataset = load(scratch.write("a.csv", text)).unwrap();
        assert_eq!(
            (dataset.count(), dataset.label(0), dataset.read(0).unwrap()),
            (1, Some(7), Pixels::Bytes(vec![9, 8, 6, 5])),
            "{text}"
        );
    }
    assert_eq!(load(scratch.write("a.csv", "0,1,2\n1,0.5,0.25\n")).unwrap().count(), 1);
    assert_eq!(load(scratch.write("a.csv", "label,a,b\n0,1,2\n")).unwrap().read(0).unwrap(), Pixels::Bytes(vec![1, 2]));
    assert_contains(&refusal(load(scratch.write("a.csv", "0,1,2\n1,5,9\n"))), "may be a header or an image");
}

#[test]
fn each_kind_of_png_becomes_8_bit_pixels() {
    let scratch = Scratch::new();
    let read = |bytes: Vec<u8>| load(scratch.write("a.png", bytes)).unwrap();
    for bytes in [png(picture(0).into_rgba8()), png(picture(0).into_rgb16()), png(picture(0).into_rgba16())] {
        assert_eq!(read(bytes).read(0).unwrap(), Pixels::Bytes(planar(0)));
    }
    assert_eq!(
        read(fixture("palette.png")).read(0).unwrap(),
        Pixels::Bytes(vec![10, 40, 40, 10, 20, 50, 50, 20, 30, 60, 60, 30])
    );
    let grey = picture(0).into_luma8();
    assert_eq!(
        read(png(DynamicImage::from(grey.clone()).into_luma_alpha16())).read(0).unwrap(),
        Pixels::Bytes(grey.to_vec())
    );
    let needs_colour = |shape: Shape| (shape.channels == 3).then_some(()).context("the model takes three channels");
    let (colour, ()) = read(png(grey.clone())).fit(needs_colour).unwrap();
    assert_eq!(colour.read(0).unwrap(), Pixels::Bytes(grey.repeat(3)));
}

#[test]
fn tables_are_read_as_people_save_them() {
    let (scratch, plain) = (Scratch::new(), csv(","));
    let names: Vec<String> = (0..3072).map(|column| format!("pixel{column}")).collect();
    let numbers: Vec<String> = (0..3073).map(|column| column.to_string()).collect();
    let label_last: String = plain.lines().map(|line| format!("{},{}\n", &line[2..], &line[..1])).collect();
    for text in [
        format!("\u{feff}{}", csv(";").replace('\n', "\r\n")),
        csv("\t"),
        csv(".0, "),
        format!("Test images\n\nlabel,{}\n{}", names.join(","), plain.replace('\n', ",\n\n")),
        format!("{},label\n{label_last}", names.join(",")),
        format!(",{}\n0,{}", numbers.join(","), plain.replacen('\n', "\n1,", 1)),
    ] {
        let dataset = load(scratch.write("a.csv", &text)).unwrap();
        assert_is_the_pair(&dataset);
        assert!(dataset.is_labelled());
    }
    let shuffled = load(scratch.write("a.csv", "p2,note,p10,p1,y\n(px),,(px),(px),\n2,fine,10,1,7\n")).unwrap();
    assert_eq!((shuffled.label(0), shuffled.read(0).unwrap()), (Some(7), Pixels::Bytes(vec![1, 2, 10])));
    let floats = load(scratch.write("a.csv", "1,0.5,-2,300\n")).unwrap();
    assert_eq!((floats.shape(), floats.read(0).unwrap()), (Shape::vector(3), Pixels::Floats(vec![0.5, -2.0, 300.0])));
}

#[test]
fn only_8_bit_images_are_normalised() {
    let (scratch, normalisation) = (Scratch::new(), Normalisation::new(&[0.4914, 0.0], &[0.247]).unwrap());
    let bytes = load(scratch.write("a.npy", npy("|u1", "(1, 2, 1, 2)", &[0; 4]))).unwrap();
    assert_eq!(bytes.count(), 1);
    assert_eq!(normalisation.value(0, 200), (200f32 / 255.0 - 0.4914) / 0.247);
    assert!((0..=255).all(|pixel| normalisation.pixel(0, normalisation.value(0, pixel)) == pixel));
    let floats = load(scratch.write("a.npy", npy("<f4", "(1, 2)", &float_bytes([0.1, 7.0])))).unwrap();
    assert_eq!(floats.input(0, &normalisation).unwrap(), [0.1, 7.0]);
}

#[test]
fn an_ambiguous_array_needs_its_layout() {
    let scratch = Scratch::new();
    let path = scratch.write("a.npy", npy("|u1", "(1, 3, 3, 3)", &[1, 2, 3].repeat(9)));
    assert_contains(&refusal(load(&path)), "set `layout`");
    let dataset = Source { layout: Some(Layout::Hwc), ..Source::at(path) }.load().unwrap();
    assert_eq!(dataset.read(0).unwrap(), Pixels::Bytes([[1; 9], [2; 9], [3; 9]].concat()));
}

#[test]
fn selections_narrow_by_index_then_class_then_sample() {
    let scratch = Scratch::new();
    let dataset = load(scratch.write("a.bin", binary_batch().repeat(20))).unwrap();
    let select = |indices: &str, classes: &[&str], sample, seed| {
        let classes = classes.iter().map(|&class| class.into()).collect();
        Selection { indices: Some(indices.parse()?), classes, sample, seed }.apply(&dataset)
    };
    assert_eq!(select("7, 0 - 2,1-3,2,", &[], None, 0).unwrap(), [0, 1, 2, 3, 7]);
    assert_eq!(select("0-5", &["Ship"], None, 0).unwrap(), [1, 3, 5]);
    assert_eq!(select("0-5", &["3"], Some(99), 0).unwrap(), [0, 2, 4]);
    let [small, large, other] =
        [(4, 1), (9, 1), (4, 2)].map(|(size, seed)| select("0-39", &[], Some(size), seed).unwrap());
    assert!(small.len() == 4 && large.len() == 9 && small != other && small.iter().all(|image| large.contains(image)));
    assert_contains(&refusal(select("0-18446744073709551615", &[], None, 0)), "the source holds 40");
    assert_contains(&refusal(select("0", &["boat"], None, 0)), "the classes are airplane");
}

#[test]
fn mistaken_and_oversized_files_are_refused_with_the_cause() {
    let jpeg = encode(picture(0), ImageFormat::Jpeg);
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    let huge_jpeg = [&jpeg[..frame + 5], &[0x3f; 4], &jpeg[frame + 9..]].concat();
    let cut = |bytes: Vec<u8>| bytes[..bytes.len() - 30].to_vec();
    let cases = [
        ("a.bin", vec![], "it is empty"),
        ("a.npy", b"version https://git-lfs.github.com/spec/v1\n".into(), "Git LFS pointer"),
        ("a.tar.gz", b"\n<!DOCTYPE html><title>404</title>".into(), "HTML"),
        ("a.npz", b"PK\x03\x04".into(), "zip archive"),
        ("a.gif", b"GIF89a".into(), "no known format"),
        ("a.bin", cut(binary_batch()), "truncated"),
        ("a.bin", vec![77; 3073], "has the label 77"),
        ("a", cut(python2_batch()), "truncated"),
        ("a", b"\x80\x02}.".into(), "no `data` and `labels`"),
        ("a.png", cut(png(picture(0))), "truncated"),
        ("a.jpg", cut(jpeg), "truncated"),
        ("a.jpg", huge_jpeg, "outside the limit"),
        ("a.tgz", cut(archive(&[("test_batch.bin", 6146, &binary_batch())])), "truncated"),
        ("a.tgz", archive(&[("test_batch.bin", 1 << 40, b"")]), "limit of 256 MiB"),
        ("a.npy", npy("<f4", "(100000000, 3, 32, 32)", &[0; 8]), "truncated: its header claims"),
        ("a.npy", npy("|u1", "(99999999999, 99999999999, 99999999999)", &[0]), "far over the limit"),
        ("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(), "the limit is 1024"),
        ("a.npy", npy("|u1", &"(".repeat(500), &[]), "nested"),
        ("a.npy", npy("|O", "(1,)", &[0; 8]), "Python objects"),
        ("a.npy", npy("<f4", "(2, 1)", &float_bytes([0.0, f32::NAN])), "image 1 holds a value that is NaN"),
        ("a.npy", npy("<i2", "(1, 1)", &[0, 1]), "outside 0 to 255"),
        ("a.csv", b"1,2,3\n1,2\n".into(), "line 2 has 2 values"),
        ("a.csv", b"1,2,x,4\n".into(), "line 1, column 3: `x`"),
        ("a.csv", b"1,2,256\n".into(), "line 1, column 3: `256` is not a pixel"),
        ("a.csv", b"1,2,3\n#DIV/0!,2,3\n".into(), "line 2, column 1: `#DIV/0!` is not a label"),
        ("a.csv", b"1;0,5;0,25\n".into(), "`0,5` is not a number"),
    ];
    let scratch = Scratch::new();
    for (name, bytes, cause) in cases {
        let message = refusal(load(scratch.write(name, bytes)));
        assert_contains(&message, cause);
        assert_contains(&message, &scratch.path(name).display().to_string());
    }
}

/// `FUZZ_ROUNDS` and `FUZZ_SEED` make a longer or another run.
#[test]
fn mutated_files_are_read_or_refused_without_a_panic() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (scratch, mut random) = (Scratch::new(), ChaCha8Rng::seed_from_u64(setting("FUZZ_SEED", 0)));
    let mut seeds = single_files();
    seeds.extend([
        ("a.png", fixture("palette.png")),
        ("a.jpg", encode(picture(0), ImageFormat::Jpeg)),
        ("a.npy", npy("<f2", "(2, 1, 2)", &[0; 8])),
        ("a.csv", b",label,a,b\n0,1,2,3\n1,4,5,6\n".into()),
        ("a.vnnlib", b"(declare-const X_0 Real)\n(assert (or (and (>= X_0 (- 1)) (<= X_0 2))))".into()),
        ("a.toml", crate::support::SMALL_CAMPAIGN.replace("\"layers.toml\"", "[{ max_pool = 2 }]").into()),
    ]);
    let splices: [&[u8]; 12] = [
        b"0",
        b"-1",
        b"99999999999",
        b"1e999",
        b",",
        b"(",
        b")",
        b"[",
        b"\n",
        b"\"",
        b"\xff\xff\xff\x7f",
        "é".as_bytes(),
    ];
    for _ in 0..setting("FUZZ_ROUNDS", 2000) {
        let (name, mut bytes) = seeds.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            // Headers, where the structure is, get most of the changes.
            let reach = if random.random_bool(0.7) { bytes.len().min(250) } else { bytes.len() };
            let at = random.random_range(0..=reach);
            let span = at..bytes.len().min(at + random.random_range(0..3));
            match random.random_range(0..8) {
                0 => bytes.truncate(at),
                1..4 => bytes[span].fill_with(|| random.random()),
                _ => drop(bytes.splice(span, splices.choose(&mut random).unwrap().iter().copied())),
            }
        }
        let path = scratch.write(name, &bytes);
        let read = || match name {
            "a.vnnlib" => drop(Property::read(&path)),
            "a.toml" => drop(auditor::campaign::Campaign::read(&path)),
            _ => load(&path).into_iter().for_each(|dataset| {
                let input = dataset.input(dataset.count() - 1, &Normalisation::default());
                assert_eq!(input.unwrap().len(), dataset.shape().len());
            }),
        };
        assert!(std::panic::catch_unwind(read).is_ok(), "{name}: {}", bytes.escape_ascii());
    }
}
