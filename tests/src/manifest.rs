//! The record framing of `MANIFEST` and `WEIGHTS`, implemented independently of the engine.

/// The length of the magic number and the format version.
pub const HEADER_BYTES: usize = 12;

/// Returns the format version in the header of `file`.
pub fn read_version(file: &[u8]) -> u32 {
    u32::from_le_bytes([file[8], file[9], file[10], file[11]])
}

/// Returns the JSON text of each record, or `None` unless `file` ends with a valid checksum.
pub fn split_records(file: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut records, mut start) = (Vec::new(), HEADER_BYTES);
    let mut hasher = crc32fast::Hasher::new();
    for (offset, byte) in file.iter().enumerate() {
        hasher.update(&[*byte]);
        let end = offset + 1;
        let is_object_end = end > start && *byte == b'}';
        if is_object_end && file[end..].starts_with(&hasher.clone().finalize().to_le_bytes()) {
            records.push(&file[start..end]);
            start = end + size_of::<u32>();
        }
    }
    (start == file.len()).then_some(records)
}

/// Appends `record` to `file`, followed by the checksum of the whole file.
pub fn append_record(file: &mut Vec<u8>, record: &[u8]) {
    file.extend(record);
    file.extend(crc32fast::hash(file).to_le_bytes());
}
