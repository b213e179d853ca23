//! Unsigned LEB128 integers: 7 bits per byte, least significant group first.

/// Appends `value` to `out`.
#[inline]
pub(crate) fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Decodes and consumes a varint from the start of `bytes`. Returns `None` if it is truncated or
/// exceeds 63 bits.
#[inline]
pub(crate) fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for byte_index in 0..9 {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << (7 * byte_index);
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
