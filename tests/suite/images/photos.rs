//! Photos of mixed sizes, and the names of their classes.

use std::fs;

use auditor::dataset::{ClassNames, Framing, Interpolation, Normalisation, Source};

use super::{load, picture, png};
use crate::support::{Scratch, assert_contains, npy, project, refusal};

fn framed(path: impl Into<std::path::PathBuf>, framing: anyhow::Result<Framing>) -> Source {
    Source { framing: framing.unwrap(), ..Source::at(path) }
}

/// `make_photos.py` wrote the photos and torchvision's results.
#[test]
fn photos_are_decoded_resized_and_cropped_to_the_pixels_that_torchvision_gives() {
    let expected = load(project("tests/fixtures/images/framed.npy")).unwrap();
    let framings = [
        Framing::new(Some(&[11]), None, Some(&[8])),
        Framing::new(Some(&[9]), Some(Interpolation::Bicubic), Some(&[8])),
        Framing::new(Some(&[8, 8]), None, None),
        Framing::new(None, None, Some(&[8])),
    ];
    for (case, framing) in framings.into_iter().enumerate() {
        let photos = framed(project("tests/fixtures/images/photos"), framing).load().unwrap();
        assert_eq!(4 * photos.count(), expected.count());
        for photo in 0..photos.count() {
            let theirs = expected.read(case * photos.count() + photo).unwrap();
            assert_eq!(photos.read(photo).unwrap(), theirs, "framing {case}, photo {photo}");
        }
    }
}

#[test]
fn an_array_is_framed_as_a_picture_is_unless_it_holds_floats() {
    let (scratch, framing) = (Scratch::new(), || Framing::new(Some(&[50, 20]), None, Some(&[41, 23])));
    let array = scratch.write("a.npy", npy("|u1", "(1, 3, 32, 32)", &super::planar(0)));
    let [array, file] = [array, scratch.write("a.png", png(picture(0)))].map(|path| framed(path, framing()).load());
    assert_eq!(array.unwrap().read(0).unwrap(), file.unwrap().read(0).unwrap());
    let floats = scratch.write("a.npy", npy("<f4", "(1, 1, 2, 2)", &[0; 16]));
    assert_contains(&refusal(framed(floats, framing()).load()), "need 8-bit images");
}

#[test]
fn a_picture_is_read_only_when_it_is_needed_and_is_named_if_it_does_not_fit() {
    let scratch = Scratch::new();
    scratch.write("0.png", png(picture(0)));
    scratch.write("1.png", png(picture(0).crop_imm(0, 0, 20, 10)));
    let gone = scratch.write("2.png", png(picture(1)));
    let dataset = load(scratch.path("")).unwrap();
    fs::remove_file(gone).unwrap();
    assert_contains(&refusal(dataset.digest(1)), "1.png: it is 10×20, but the first picture is 32×32; set `resize`");
    assert_contains(&refusal(dataset.read(2)), "2.png: cannot open it");
    let resized = framed(scratch.path(""), Framing::new(Some(&[8]), None, None)).load().unwrap();
    assert_contains(&refusal(resized.read(1)), "it is 8×16 once resized");
}

#[test]
fn class_folders_are_matched_to_each_usual_file_of_names() {
    let scratch = Scratch::new();
    let name = |folder: &str, text: &str| {
        let images = Scratch::new();
        images.write(&format!("{folder}/a.png"), png(picture(0)));
        let mut dataset = load(images.path(""))?;
        dataset.name_classes(&ClassNames::read(&scratch.write("names.txt", text))?)?;
        anyhow::Ok((dataset.label(0).unwrap(), dataset.class_name(1)))
    };
    let wordnet = "n01440764 tench, Tinca tinca\nn02123045 tabby cat, tabby\nn03126707 crane\n";
    for (folder, text) in [
        ("Tabby_Cat", "\u{feff}tench\r\ntabby cat \r\ncrane\r\n\r\n"),
        ("1", "tench\ntabby cat\ncrane"),
        ("n02123045", wordnet),
        ("tabby", wordnet),
        ("tabby cat", "0 tench\n1 tabby cat\n"),
        ("tabby cat", "2: tabby cat\n1: tench\n"),
        ("tabby cat", "ClassId,SignName\n0,tench\n,\n1,tabby cat\n"),
        ("1", "Animals\n\"id\";\"name\"\n\"0\";\"tench\"\n\"1\";\"tabby cat\"\n"),
    ] {
        assert_eq!(name(folder, text).unwrap(), (1, "tabby cat".into()), "{text}");
    }
    assert_eq!(name("20 kmh", "30 kmh\n20 kmh").unwrap(), (1, "20 kmh".into()));
    assert_eq!(name("1 star", "none\n1 star\n2 stars").unwrap(), (1, "1 star".into()));
    assert_contains(&refusal(name("crane", "crane\ncat\ncrane")), "any of the classes [0, 2]");
    assert_contains(&refusal(name("3", "a\nb\nc")), "not among the class names");
    assert_contains(&refusal(name("a", "{\"0\": \"a\"}")), "it is JSON");
}

#[test]
fn raw_pixels_reach_the_network_exactly() {
    let raw = Normalisation::default().of_raw_pixels();
    assert!((0..=255).all(|pixel| raw.value(0, pixel) == f32::from(pixel) && raw.pixel(0, pixel.into()) == pixel));
    let centred = Normalisation::new(&[127.5], &[127.5]).unwrap().of_raw_pixels();
    assert_eq!((centred.value(0, 0), &*centred.formula()), (-1.0, "(pixel - 127.5) / 127.5"));
}
