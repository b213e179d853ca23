//! LZ4 compression of block bodies.

use bytes::{Buf, BufMut};

use super::block::{BlockLayout, HEADER_BYTES, OFFSET_BYTES, read_entry_offset};
use super::lz4_decoder::{Lz4Decoder, Lz4Output, MAX_OUTPUT_BYTES};
use crate::base::limits::MAX_VALUE_BYTES;

/// Marks a compressed body. An uncompressed body starts with its entry count, which is never zero.
const LZ4_MARKER: [u8; 2] = [0, 0];
/// Each additional byte of an LZ4 match length adds at most this many output bytes.
const MAX_LZ4_RATIO: usize = 255;
/// A lookup decompresses at least this much more before it compares another key.
const SEARCH_STEP_BYTES: usize = 256;

#[inline]
pub(super) fn is_compressed(body: &[u8]) -> bool {
    body.starts_with(&LZ4_MARKER)
}

/// Appends `body` to `out`. It is compressed only if that saves more than 1/8 of its size, which
/// justifies the cost of decompression.
pub(super) fn compress(body: &mut [u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.put_slice(&LZ4_MARKER);
    out.put_u32_le(body.len() as u32);
    let data_start = out.len();
    out.resize(data_start + lz4_flex::block::get_maximum_output_size(body.len()), 0);
    delta_encode_offsets(body);
    match lz4_flex::block::compress_into(body, &mut out[data_start..]) {
        Ok(len) if len < body.len() - body.len() / 8 => out.truncate(data_start + len),
        _ => {
            delta_decode_offsets(body);
            out.truncate(start);
            out.put_slice(body);
        }
    }
}

/// Returns the length of the uncompressed body and the LZ4 block.
#[inline]
fn parse_header(compressed: &[u8]) -> Option<(usize, &[u8])> {
    let mut data = compressed.strip_prefix(&LZ4_MARKER)?;
    Some((data.try_get_u32_le().ok()? as usize, data))
}

/// Whether the uncompressed body fits in an [`Lz4Output`]. Only one with a single entry does not.
#[inline]
pub(super) fn is_short(compressed: &[u8]) -> bool {
    parse_header(compressed).is_some_and(|(len, _)| len <= MAX_OUTPUT_BYTES)
}

/// Decompresses `compressed` to the start of `buffer`, and returns the length of the body. Returns
/// `None` if `compressed` is malformed.
pub(super) fn decompress(compressed: &[u8], buffer: &mut Vec<u8>) -> Option<usize> {
    let (len, data) = parse_header(compressed)?;
    if len > data.len().saturating_mul(MAX_LZ4_RATIO).min(2 * MAX_VALUE_BYTES) {
        return None;
    }
    let is_complete = if len <= MAX_OUTPUT_BYTES {
        buffer.resize(size_of::<Lz4Output>(), 0);
        let mut decoder = Lz4Decoder::new(data);
        decoder.decode_until(buffer.first_chunk_mut()?, len)?;
        decoder.has_ended_at(len)
    } else {
        buffer.resize(len, 0);
        lz4_flex::block::decompress_into(data, buffer).ok()? == len
    };
    delta_decode_offsets(&mut buffer[..len]);
    is_complete.then_some(len)
}

/// Decompresses a [short](is_short) body until it has a key that is at least `key`. Returns the body
/// and the number of its entries that are valid, or `None` if `compressed` is malformed.
pub(super) fn decompress_until_key<'a>(
    compressed: &[u8],
    key: &[u8],
    output: &'a mut Lz4Output,
) -> Option<(&'a [u8], usize)> {
    let (len, data) = parse_header(compressed)?;
    let mut decoder = Lz4Decoder::new(data);
    decoder.decode_until(output, HEADER_BYTES)?;
    let layout = BlockLayout::parse(output.get(..len)?)?;
    decoder.decode_until(output, layout.prefix_range().end)?;
    // The offsets stay deltas until the end, because later matches may copy them.
    let (mut entry_start, mut step_end) = (read_entry_offset(output, 0)?, 0);
    let entry_count = 'decode: {
        for entry_count in 1..layout.entry_count {
            let entry_end = entry_start + read_entry_offset(output, entry_count)?;
            if entry_end >= step_end + SEARCH_STEP_BYTES {
                step_end = entry_end;
                decoder.decode_until(output, entry_end)?;
                if !layout.is_key_less(output.get(..len)?, entry_start, key)? {
                    break 'decode entry_count;
                }
            }
            entry_start = entry_end;
        }
        decoder.decode_until(output, len)?;
        layout.entry_count
    };
    let body = &mut output[..len];
    delta_decode_offsets(body);
    Some((body, entry_count))
}

/// Entry offsets are distinct and therefore incompressible, but their deltas repeat.
fn delta_encode_offsets(body: &mut [u8]) {
    let mut previous = 0;
    for field in offset_fields(body) {
        let offset = u16::from_le_bytes(*field);
        *field = offset.wrapping_sub(previous).to_le_bytes();
        previous = offset;
    }
}

fn delta_decode_offsets(body: &mut [u8]) {
    let mut offset = 0;
    for field in offset_fields(body) {
        offset = u16::from_le_bytes(*field).wrapping_add(offset);
        *field = offset.to_le_bytes();
    }
}

fn offset_fields(body: &mut [u8]) -> impl Iterator<Item = &mut [u8; OFFSET_BYTES]> {
    let entry_count = body.first_chunk().map_or(0, |entry_count| u16::from_le_bytes(*entry_count));
    body.get_mut(HEADER_BYTES..)
        .unwrap_or_default()
        .as_chunks_mut()
        .0
        .iter_mut()
        .take(entry_count.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::entry::Entry;
    use crate::table::block_builder::BlockBuilder;

    #[test]
    fn lookup_decompresses_up_to_its_key_and_at_most_one_step_further() {
        for (value_bytes, prefix) in [(0, ""), (10, "tenant/"), (300, ""), (300, "tenant/")] {
            let entry_count = 3500 / (value_bytes + 20);
            let create_key = |number: usize| format!("{prefix}{number:08}").into_bytes();
            let (mut builder, mut body, mut compressed): (BlockBuilder, _, _) = Default::default();
            for index in 0..entry_count {
                let (key, value) = (create_key(2 * index + 1), vec![index as u8; value_bytes]);
                builder.add(Entry::put(&key, &value), prefix.len());
            }
            builder.finish(0, &mut body);
            compress(&mut body.clone(), &mut compressed);
            let layout = BlockLayout::parse(&body).unwrap();
            let get_end = |index| layout.parse_entry(&body, index).unwrap().value.end;
            for number in 0..=2 * entry_count {
                let mut output = [0; _];
                let (found, found_count) =
                    decompress_until_key(&compressed, &create_key(number), &mut output).unwrap();
                let (index, end) = ((number / 2).min(entry_count - 1), get_end(found_count - 1));
                assert!(index < found_count && end < get_end(index) + 2 * SEARCH_STEP_BYTES);
                assert_eq!(found[..end], body[..end]);
            }
        }
    }
}
