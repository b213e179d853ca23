//! Fits the tables of a [`Coder`](super::coder::Coder) to the keys of one filter.

use super::KeyBuffer;
use super::coder::{ContextKind, MAX_CODEWORD_BITS, SYMBOL_BYTES};

/// The end of a key, then the 256 bytes.
const SYMBOL_COUNT: usize = 257;
/// The filter stores about this many bytes of a key after the one that distinguishes it.
const STORED_SUFFIX_BYTES: usize = 3;

/// For each symbol, 0 if it does not occur, and otherwise 1 plus how often the filter stores it.
type SymbolWeights = [u32; SYMBOL_COUNT];

/// Returns the serialized coder that minimizes its own size plus that of the stored symbols.
pub(super) fn train_coder(keys: &KeyBuffer, key_bytes: u8) -> Vec<u8> {
    let mut weights =
        ContextKind::ALL.map(|kind| vec![[0; SYMBOL_COUNT]; kind.count_contexts(key_bytes.into())]);
    let mut cursor = keys.create_cursor();
    while let Some(shared_bytes) = cursor.advance() {
        let key = cursor.key();
        let last_stored = shared_bytes.max(cursor.next_shared_bytes()) + STORED_SUFFIX_BYTES;
        for position in shared_bytes..(key.len() + 1).min(key_bytes.into()) {
            let symbol = key.get(position).map_or(0, |&byte| usize::from(byte) + 1);
            for (kind, weights) in ContextKind::ALL.iter().zip(&mut weights) {
                let weight: &mut u32 = &mut weights[kind.get_context(key, position)][symbol];
                *weight = (*weight).max(1).saturating_add((position <= last_stored).into());
            }
        }
    }
    let candidates = ContextKind::ALL.iter().zip(&weights);
    let coders =
        candidates.filter_map(|(&kind, weights)| serialize_coder(kind, key_bytes, weights));
    // The single table of `Constant` always fits.
    coders.min_by_key(|&(_, total_bits)| total_bits).map_or_default(|(bytes, _)| bytes)
}

/// Returns the coder and its cost in bits. `None` if its tables exceed their 16-bit offsets.
fn serialize_coder(
    kind: ContextKind,
    key_bytes: u8,
    contexts: &[SymbolWeights],
) -> Option<(Vec<u8>, u64)> {
    let (mut bytes, mut tables, mut symbol_bits) =
        (vec![kind as u8, key_bytes, 0, 0], Vec::new(), 0);
    for weights in contexts {
        symbol_bits += append_table(weights, &mut tables);
        bytes.extend(u16::try_from(tables.len()).ok()?.to_le_bytes());
    }
    bytes.append(&mut tables);
    let total_bits = symbol_bits + 8 * bytes.len() as u64;
    Some((bytes, total_bits))
}

/// Appends the table of a context, unless plain bytes are cheaper. Returns the bits of its symbols.
fn append_table(weights: &SymbolWeights, tables: &mut Vec<u8>) -> u64 {
    let symbols: Vec<usize> = (0..SYMBOL_COUNT).filter(|&symbol| weights[symbol] > 0).collect();
    let symbol_weights: Vec<u64> = symbols.iter().map(|&symbol| weights[symbol].into()).collect();
    let mut lengths = vec![0; symbols.len()];
    assign_lengths(&symbol_weights, 0, &mut lengths);
    let counts = || symbol_weights.iter().map(|weight| weight - 1);
    let coded_bits: u64 =
        counts().zip(&lengths).map(|(count, &length)| count * u64::from(length)).sum();
    let plain_bits = 8 * counts().sum::<u64>();
    // Plain bytes have no codeword for the end of a key.
    if weights[0] == 0 && plain_bits <= coded_bits + (8 * SYMBOL_BYTES * symbols.len()) as u64 {
        return plain_bits;
    }
    let mut start = 0_u32;
    for (&symbol, length) in symbols.iter().zip(lengths) {
        if let Some(byte) = symbol.checked_sub(1) {
            tables.push(byte as u8);
            tables.extend((start as u16).to_le_bytes());
        }
        start += 1 << (MAX_CODEWORD_BITS - length);
    }
    if symbols == [0] {
        // Distinguishes a table without bytes from no table.
        tables.push(0);
    }
    coded_bits
}

/// Sets the codeword lengths of an alphabetic code, by recursive bisection of the total weight.
fn assign_lengths(weights: &[u64], depth: u32, lengths: &mut [u32]) {
    if weights.len() <= 1 {
        return lengths.fill(depth);
    }
    let max_side_count = 1 << (MAX_CODEWORD_BITS - depth - 1);
    let (total, mut left_weight) = (weights.iter().sum::<u64>(), 0);
    let imbalances = (1..weights.len()).map(|split| {
        left_weight += weights[split - 1];
        (total.abs_diff(2 * left_weight), split)
    });
    let split = imbalances.min().map_or(1, |(_, split)| split);
    let split = split.clamp(weights.len().saturating_sub(max_side_count), max_side_count);
    let (left, right) = lengths.split_at_mut(split);
    assign_lengths(&weights[..split], depth + 1, left);
    assign_lengths(&weights[split..], depth + 1, right);
}
