//! How a column's value enters its row's CRC-32. A change here is a change of format.

use flate2::Crc;

pub(super) trait Checksummed {
    fn add_to(&self, checksum: &mut Crc);
}

impl Checksummed for i64 {
    fn add_to(&self, checksum: &mut Crc) {
        checksum.update(&self.to_le_bytes());
    }
}

impl Checksummed for bool {
    fn add_to(&self, checksum: &mut Crc) {
        checksum.update(&[u8::from(*self)]);
    }
}

impl Checksummed for f64 {
    /// SQLite reads -0 back as 0, and adding 0 makes the same change.
    fn add_to(&self, checksum: &mut Crc) {
        checksum.update(&(self + 0.0).to_le_bytes());
    }
}

impl Checksummed for [u8] {
    fn add_to(&self, checksum: &mut Crc) {
        (self.len() as i64).add_to(checksum);
        checksum.update(self);
    }
}

impl Checksummed for Vec<u8> {
    fn add_to(&self, checksum: &mut Crc) {
        self[..].add_to(checksum);
    }
}

impl Checksummed for String {
    fn add_to(&self, checksum: &mut Crc) {
        self.as_bytes().add_to(checksum);
    }
}

impl<T: Checksummed> Checksummed for Option<T> {
    fn add_to(&self, checksum: &mut Crc) {
        self.is_some().add_to(checksum);
        self.iter().for_each(|value| value.add_to(checksum));
    }
}
