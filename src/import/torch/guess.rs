use super::state::StateDict;
use crate::{graph::Shape, import::LayerList};
pub fn layers(_: &StateDict, _: Shape) -> anyhow::Result<Vec<LayerList>> {
    Ok(Vec::new())
}
