//! Options of the commands that take model files with no campaign.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    campaign::time_limit,
    dataset::{Framing, Interpolation, Source},
    graph::Shape,
    import::{Engine, LayerList, ModelSpec},
};

/// Each applies to every model whose file needs it.
#[derive(clap::Args)]
#[command(next_help_heading = "Models")]
pub struct ModelArgs {
    /// The runtime whose integer arithmetic is meant, such as fbgemm-avx2 or simulated
    #[arg(long)]
    engine: Option<Engine>,
    /// A TOML file with the layer list of a state dict
    #[arg(long, value_name = "FILE")]
    layers: Option<PathBuf>,
    /// Which state dict to read, where a checkpoint holds several
    #[arg(long)]
    key: Option<String>,
    /// The activation codes of a fake-quant checkpoint
    #[arg(long, value_name = "LOW,HIGH", value_parser = list::<i32, 2>, allow_hyphen_values = true)]
    activation_range: Option<[i32; 2]>,
    /// The input's shape, where no file says
    #[arg(long, value_name = "CHANNELS,ROWS,COLUMNS", value_parser = list::<usize, 3>)]
    shape: Option<[usize; 3]>,
}

impl ModelArgs {
    pub fn shape(&self) -> Option<Shape> {
        self.shape.map(|[channels, height, width]| Shape::new(channels, height, width))
    }

    pub fn spec(&self, file: &Path) -> Result<ModelSpec> {
        Ok(ModelSpec {
            file: file.into(),
            layers: self.layers.as_deref().map(LayerList::read_file).transpose()?,
            engine: self.engine,
            key: self.key.clone(),
            activation_range: self.activation_range,
            input: self.shape(),
            ..ModelSpec::default()
        })
    }
}

/// Where the images are, and how they are brought to the models' size.
#[derive(clap::Args)]
#[command(next_help_heading = "Images")]
pub struct ImageArgs {
    /// A file or folder of images
    #[arg(long, value_name = "PATH")]
    images: PathBuf,
    /// As torchvision's Resize: the length of the shorter side, or ROWS,COLUMNS
    #[arg(long, value_name = "SIZE", value_delimiter = ',')]
    resize: Option<Vec<usize>>,
    /// How --resize makes its pixels [default: bilinear]
    #[arg(long, ignore_case = true)]
    interpolation: Option<Interpolation>,
    /// As torchvision's CenterCrop: the side of a square, or ROWS,COLUMNS
    #[arg(long, value_name = "SIZE", value_delimiter = ',')]
    crop: Option<Vec<usize>>,
}

impl ImageArgs {
    pub fn source(&self, shape: Option<Shape>) -> Result<Source> {
        let framing = Framing::new(self.resize.as_deref(), self.interpolation, self.crop.as_deref())?;
        Ok(Source { shape, framing, ..Source::at(&self.images) })
    }
}

fn list<T: std::str::FromStr, const N: usize>(text: &str) -> Result<[T; N]> {
    let numbers: Option<Vec<T>> = text.split([',', 'x', '×']).map(|number| number.trim().parse().ok()).collect();
    let Some(Ok(numbers)) = numbers.map(TryInto::try_into) else { bail!("expected {N} whole numbers, with commas") };
    Ok(numbers)
}

/// Parses a finite number from 0 up.
pub fn amount(text: &str) -> Result<f64> {
    let number: f64 = text.trim().parse().context("expected a number")?;
    ensure!(number >= 0.0 && number.is_finite(), "expected a finite number from 0 up");
    Ok(number)
}

pub fn seconds(text: &str) -> Result<Duration> {
    time_limit(text.trim().parse().context("expected a number of seconds")?)
}
