//! PNG and JPEG files: finding them, decoding them, and bringing them to one size.

pub(super) mod decode;
pub(super) mod folders;
pub(super) mod framing;
mod resample;
