//! The commands that take model files in place of a campaign.

pub mod bounds;
pub mod compare;
pub mod init;
pub mod options;
