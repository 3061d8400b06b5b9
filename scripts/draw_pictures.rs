//! Draws the demo's pictures: `cargo run --release --example draw_pictures`.
//!
//! They are simple scenes in CIFAR-10's size, so that the demo needs no download.

use anyhow::Result;
use image::{
    Rgb, RgbImage,
    imageops::{FilterType, resize},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

type Colour = [u8; 3];

/// Corners, as percentages of the width and the height.
type Outline = &'static [[i8; 2]];

struct Scene {
    name: &'static str,
    sky: Colour,
    ground: Colour,
    horizon: f32,
    /// Back to front.
    parts: &'static [(Colour, Outline)],
}

const WHITE: Colour = [235, 235, 230];
const GREY: Colour = [120, 125, 135];
const DARK: Colour = [25, 25, 30];
const BROWN: Colour = [115, 70, 35];

#[rustfmt::skip]
const SCENES: [Scene; 6] = [
    Scene { name: "ship", sky: [185, 205, 230], ground: [45, 85, 125], horizon: 58.0, parts: &[
        (WHITE, &[[24, 56], [28, 42], [40, 42], [42, 33], [56, 33], [60, 44], [68, 46], [72, 56]]),
        (DARK, &[[32, 46], [60, 46], [60, 49], [32, 49]]),
        (GREY, &[[47, 18], [50, 18], [51, 34], [46, 34]]),
        (DARK, &[[10, 56], [92, 51], [80, 70], [14, 70]]),
    ] },
    Scene { name: "airplane", sky: [110, 155, 220], ground: [150, 185, 230], horizon: 85.0, parts: &[
        (GREY, &[[44, 48], [34, 26], [42, 26], [60, 46]]),
        (WHITE, &[[8, 34], [14, 34], [22, 46], [80, 42], [93, 49], [80, 54], [14, 55]]),
        (DARK, &[[44, 52], [62, 51], [38, 74], [29, 74]]),
    ] },
    Scene { name: "automobile", sky: [165, 170, 160], ground: [135, 130, 125], horizon: 45.0, parts: &[
        (DARK, &[[6, 66], [94, 66], [92, 78], [8, 78]]),
        ([195, 30, 35], &[[5, 52], [24, 45], [36, 28], [68, 28], [82, 45], [95, 50], [95, 68], [5, 68]]),
        ([50, 65, 80], &[[30, 45], [39, 32], [66, 32], [75, 45]]),
        (DARK, &[[16, 62], [24, 57], [32, 62], [32, 77], [24, 82], [16, 77]]),
        (DARK, &[[68, 62], [76, 57], [84, 62], [84, 77], [76, 82], [68, 77]]),
        (WHITE, &[[21, 66], [27, 66], [27, 73], [21, 73]]),
        (WHITE, &[[73, 66], [79, 66], [79, 73], [73, 73]]),
    ] },
    Scene { name: "truck", sky: [175, 200, 230], ground: [150, 145, 135], horizon: 66.0, parts: &[
        (WHITE, &[[6, 22], [62, 18], [62, 64], [6, 64]]),
        ([205, 120, 20], &[[64, 32], [84, 32], [93, 50], [93, 68], [64, 68]]),
        (DARK, &[[70, 37], [82, 37], [88, 50], [70, 50]]),
        (DARK, &[[6, 64], [92, 66], [88, 82], [72, 82], [70, 73], [34, 73], [30, 82], [12, 82]]),
    ] },
    Scene { name: "horse", sky: [150, 180, 150], ground: [115, 150, 70], horizon: 45.0, parts: &[
        (BROWN, &[[18, 38], [58, 36], [72, 14], [80, 16], [92, 34], [86, 38], [77, 30], [68, 58], [20, 58]]),
        (BROWN, &[[19, 55], [32, 55], [26, 70], [26, 88], [20, 88]]),
        (BROWN, &[[56, 55], [68, 55], [65, 88], [59, 88]]),
        (DARK, &[[19, 38], [17, 50], [13, 68], [8, 64], [12, 44]]),
    ] },
    Scene { name: "bird", sky: [140, 170, 110], ground: [95, 125, 70], horizon: 70.0, parts: &[
        (DARK, &[[0, 80], [100, 70], [100, 75], [0, 85]]),
        ([215, 190, 90], &[[14, 72], [40, 44], [54, 34], [60, 22], [70, 22], [84, 30], [72, 34], [68, 56], [52, 68]]),
        (BROWN, &[[12, 72], [38, 44], [55, 38], [52, 54]]),
        (DARK, &[[50, 66], [53, 66], [55, 76], [52, 76]]),
    ] },
];

/// By the even-odd rule.
fn is_inside(outline: Outline, [x, y]: [f32; 2]) -> bool {
    let corner = |index: usize| outline[index % outline.len()].map(f32::from);
    let crosses = |&index: &usize| {
        let ([x1, y1], [x2, y2]) = (corner(index), corner(index + 1));
        (y1 > y) != (y2 > y) && x < x1 + (y - y1) / (y2 - y1) * (x2 - x1)
    };
    (0..outline.len()).filter(crosses).count() % 2 == 1
}

fn draw(scene: &Scene, random: &mut ChaCha8Rng) -> RgbImage {
    let zoom = random.random_range(0.9..1.25) * if random.random_bool(0.5) { -1.0 } else { 1.0f32 };
    let (tilt, light) = (random.random_range(-0.15..0.15), random.random_range(0.8..1.1));
    let large = RgbImage::from_fn(100, 100, |column, row| {
        let (x, y) = (column as f32 - 50.0, row as f32 - 50.0);
        let point = [50.0 + zoom * x, 50.0 + zoom.abs() * y + tilt * x];
        let part = scene.parts.iter().rfind(|(_, outline)| is_inside(outline, point));
        let colour = part.map_or(if point[1] < scene.horizon { scene.sky } else { scene.ground }, |part| part.0);
        let (shade, grain) = (light - y / 400.0, random.random_range(-30.0..30.0));
        Rgb(colour.map(|level| (f32::from(level) * shade + grain) as u8))
    });
    resize(&large, 32, 32, FilterType::Triangle)
}

fn main() -> Result<()> {
    const CLASSES: [&str; 10] =
        ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];
    let (folder, mut random) = (format!("{}/configs/demo", env!("CARGO_MANIFEST_DIR")), ChaCha8Rng::seed_from_u64(0));
    for (index, scene) in SCENES.iter().cycle().take(24).enumerate() {
        draw(scene, &mut random).save(format!("{folder}/pictures/{}/{}.png", scene.name, index / SCENES.len()))?;
    }
    // Those that the repair is fitted and tested on, in CIFAR-10's binary format: a label, then three planes.
    let mut batch = Vec::<u8>::new();
    for scene in SCENES.iter().cycle().take(120) {
        let picture = draw(scene, &mut random);
        batch.extend((0u8..).zip(CLASSES).find(|(_, class)| *class == scene.name).map(|(label, _)| label));
        (0..3).for_each(|channel| batch.extend(picture.pixels().map(|pixel| pixel[channel])));
    }
    Ok(std::fs::write(format!("{folder}/calibration.bin"), batch)?)
}
