//! An order-preserving prefix code for keys, read in place from its serialized tables.
//!
//! Each context has a table of the bytes that stored keys have there. A codeword is a subinterval of
//! `0..2^16`, and the end of a key is the interval before the first byte's.

use super::code::Code;
use crate::key::common_prefix_bytes;
use crate::range::query::{KeyLengths, RangeQuery, UpperKind};

pub(super) const MAX_CODEWORD_BITS: u32 = 16;
/// A byte and the start of its interval.
pub(super) const SYMBOL_BYTES: usize = 3;

/// What selects the table for a byte of a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContextKind {
    Constant = 0,
    Position = 1,
    PreviousByte = 2,
}

impl ContextKind {
    pub const ALL: [Self; 3] = [Self::Constant, Self::Position, Self::PreviousByte];

    pub fn count_contexts(self, key_bytes: usize) -> usize {
        match self {
            Self::Constant => 1,
            Self::Position => key_bytes,
            Self::PreviousByte => 257,
        }
    }

    #[inline(always)]
    pub fn get_context(self, key: &[u8], position: usize) -> usize {
        match self {
            Self::Constant => 0,
            Self::Position => position,
            Self::PreviousByte => key[..position].last().map_or(0, |&byte| usize::from(byte) + 1),
        }
    }
}

/// The order of a bound and the stored keys whose codes start with the bound's code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BoundOrder {
    Less,
    LessOrEqual,
    Equal,
    Greater,
    Unknown,
}

/// Accepts any bytes: corrupt ones give wrong codes, but no panic.
#[derive(Clone, Copy)]
pub(super) struct Coder<'a> {
    kind: ContextKind,
    key_bytes: usize,
    table_offsets: &'a [[u8; 2]],
    tables: &'a [u8],
}

impl<'a> Coder<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        let (&[kind, key_bytes], rest) = bytes.split_first_chunk().unwrap_or((&[0; 2], &[]));
        let kind = ContextKind::ALL[usize::from(kind) % ContextKind::ALL.len()];
        let offset_bytes = 2 * (kind.count_contexts(key_bytes.into()) + 1);
        let (offsets, tables) = rest.split_at(offset_bytes.min(rest.len()));
        Self { kind, key_bytes: key_bytes.into(), table_offsets: offsets.as_chunks().0, tables }
    }

    /// Empty if bytes are their own codewords.
    #[inline(always)]
    fn get_table(&self, key: &[u8], position: usize) -> &'a [u8] {
        let context = self.kind.get_context(key, position);
        let Some(&[start, end]) = self.table_offsets.get(context..context + 2) else { return &[] };
        let [start, end] = [start, end].map(|offset| usize::from(u16::from_le_bytes(offset)));
        self.tables.get(start..end).unwrap_or_default()
    }

    /// Appends the codeword of `key[position]`. The error tells that no stored key has that byte there.
    #[inline(always)]
    pub fn append_byte(
        &self,
        code: &mut Code,
        key: &[u8],
        position: usize,
    ) -> Result<(), BoundOrder> {
        let (table, byte) = (self.get_table(key, position), key[position]);
        if table.is_empty() {
            code.append(u64::from(byte) << (u64::BITS - 8), 8);
            return Ok(());
        }
        let symbols = table.as_chunks::<SYMBOL_BYTES>().0;
        let index = symbols.partition_point(|symbol| symbol[0] < byte);
        let symbol = symbols.get(index).ok_or(BoundOrder::Greater)?;
        append_interval(
            code,
            get_interval_start(symbols, index),
            get_interval_start(symbols, index + 1),
        );
        if symbol[0] == byte { Ok(()) } else { Err(BoundOrder::Less) }
    }

    /// Appends the codeword that ends `key`, if it needs one. False if no stored key ends there.
    #[inline(always)]
    pub fn append_end(&self, code: &mut Code, key: &[u8]) -> bool {
        if key.len() >= self.key_bytes {
            return true;
        }
        let table = self.get_table(key, key.len());
        let end = get_interval_start(table.as_chunks().0, 0);
        let has_codeword = !table.is_empty() && end > 0;
        if has_codeword {
            append_interval(code, 0, end);
        }
        has_codeword
    }

    /// Appends the codewords of `key` from `start`, and that of its end unless it `is_prefix`.
    #[inline(always)]
    fn append_bound(
        &self,
        code: &mut Code,
        key: &[u8],
        start: usize,
        is_prefix: bool,
        lengths: KeyLengths,
    ) -> BoundOrder {
        let are_keys_truncated = lengths.max_bytes > self.key_bytes as u64;
        let appended = (start..key.len().min(self.key_bytes))
            .try_for_each(|position| self.append_byte(code, key, position));
        let order = match appended {
            Err(order) => order,
            Ok(()) if is_prefix => BoundOrder::Unknown,
            Ok(()) if key.len() > self.key_bytes && are_keys_truncated => BoundOrder::Unknown,
            Ok(()) if key.len() > self.key_bytes => BoundOrder::Greater,
            Ok(()) if key.len() == self.key_bytes && are_keys_truncated => BoundOrder::LessOrEqual,
            Ok(()) if self.append_end(code, key) => BoundOrder::Equal,
            Ok(()) => BoundOrder::Less,
        };
        if code.is_full() { BoundOrder::Unknown } else { order }
    }

    /// Sets the empty codes `first` and `last` to the inclusive bounds of the zero-padded codes that
    /// stored keys in `query` can have. False if there are none.
    #[inline(always)]
    pub fn encode_range(
        &self,
        query: &RangeQuery,
        lengths: KeyLengths,
        first: &mut Code,
        last: &mut Code,
    ) -> bool {
        let RangeQuery { lower, is_lower_excluded, upper, upper_kind } = *query;
        let shared_bytes = common_prefix_bytes(lower, upper).min(self.key_bytes);
        if (0..shared_bytes).any(|position| self.append_byte(first, lower, position).is_err()) {
            return false;
        }
        last.clone_from(first);
        let lower_order = self.append_bound(first, lower, shared_bytes, false, lengths);
        let upper_order =
            self.append_bound(last, upper, shared_bytes, upper_kind == UpperKind::Prefix, lengths);
        let skips_lower = match lower_order {
            BoundOrder::Greater => true,
            BoundOrder::Equal => is_lower_excluded,
            _ => false,
        };
        let skips_upper = match upper_order {
            BoundOrder::Less => true,
            BoundOrder::Equal | BoundOrder::LessOrEqual => upper_kind == UpperKind::Excluded,
            _ => false,
        };
        if !skips_upper {
            last.pad_with_ones();
        }
        (!skips_lower || first.increment())
            && (!skips_upper || last.decrement())
            && !first.is_greater_than(last)
    }
}

#[inline(always)]
fn get_interval_start(symbols: &[[u8; SYMBOL_BYTES]], index: usize) -> u32 {
    symbols
        .get(index)
        .map_or(1 << MAX_CODEWORD_BITS, |&[_, start @ ..]| u16::from_le_bytes(start).into())
}

#[inline(always)]
fn append_interval(code: &mut Code, start: u32, end: u32) {
    let bit_count = MAX_CODEWORD_BITS - end.saturating_sub(start).max(1).ilog2();
    code.append(u64::from(start) << (u64::BITS - MAX_CODEWORD_BITS), bit_count);
}
