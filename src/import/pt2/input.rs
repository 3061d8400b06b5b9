//! The input that a program declares, and the layout that its first operators imply.

use anyhow::{Result, ensure};

use super::{call::Call, program::Program};
use crate::{
    graph::Shape,
    import::lowering::{input::Input, signal::Layout},
};

/// It has the channels last if the first thing that the program does is to move them to the front.
pub fn input(program: &Program, images: Option<Shape>) -> Result<Input> {
    let meta = program.meta(program.input)?;
    ensure!(meta.element()?.is_float(), "its input is not a float tensor");
    let dims = meta.sizes()?;
    ensure!(
        (2..=4).contains(&dims.len()) && !dims.contains(&0),
        "its input is {dims:?}, which is no batch of vectors, sequences or images"
    );
    let moves_channels = |node| Call::new(node, program).ints("dims").is_ok_and(|order| order == [0, 3, 1, 2]);
    let is_last =
        program.readers(program.input).iter().all(|node| node.operator() == "permute" && moves_channels(node));
    let layout = if is_last { Layout::ChannelsLast } else { Layout::ChannelsFirst };
    let one_image = [1].iter().chain(&dims[1..]).copied().map(Some).collect();
    let mut input = Input::fit(one_image, images, Some(layout))?;
    input.batch = dims[0];
    Ok(input)
}
