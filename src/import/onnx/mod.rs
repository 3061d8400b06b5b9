use super::{ModelSpec, Needs, network::Lowered};
use anyhow::{Result, bail};
pub fn lower(_: &[u8], _: &ModelSpec) -> Result<Lowered> {
    bail!("ONNX is not supported yet")
}
pub fn needs(_: &[u8]) -> Result<Needs> {
    bail!("ONNX is not supported yet")
}
