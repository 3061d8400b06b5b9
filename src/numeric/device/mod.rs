//! Large products on a GPU, through candle. The analysis sees none of candle's types.

mod choice;
mod placement;

pub use choice::{Choice, Device, select};
pub use placement::{DeviceRows, Placement, Weights};
