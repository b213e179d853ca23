//! The hashed features of the token model, shared by inference and training.
//!
//! Stored filters depend on every constant here: a change needs a new version of the model.

/// N-grams and delimiters beyond this many bytes are not read, which bounds the time of a query
/// and lets one word hold a flag for each byte.
pub(super) const MAX_KEY_BYTES: usize = u64::BITS as usize;
const WINDOW_BYTES: usize = 4;
/// Longer tokens have the shape of a token of this length.
const MAX_SHAPE_LEN: usize = 24;

/// 1 for each ASCII byte that is neither a letter nor a digit.
const DELIMITER_FLAGS: [u8; 256] = {
    let (mut flags, mut byte) = ([0; 256], 0u8);
    while byte.is_ascii() {
        flags[byte as usize] = !byte.is_ascii_alphanumeric() as u8;
        byte += 1;
    }
    flags
};

/// The odd multiplier that hashes each kind of feature. The digits are those of the square roots
/// of the first primes.
const WINDOW: u32 = 0x6A09_E667;
const TOKEN_SHAPE: u64 = 0xBB67_AE85_84CA_A73B;
const RECENT_DELIMITERS: u64 = 0x3C6E_F372_FE94_F82B;
const DELIMITER_HISTORY: u64 = 0xA54F_F53A_5F1D_36F1;
const KEY_PREFIX: u64 = 0x510E_527F_ADE6_82D1;
const KEY_SUFFIX: u64 = 0x9B05_688C_2B3E_6C1F;
const KEY_LENGTH: u64 = 0x1F83_D9AB_FB41_BD6B;
const KEY_SHAPE: u64 = 0x5BE0_CD19_137E_2179;

/// Receives the hash of each feature of a key. The low bits of a hash are a table index.
pub(crate) trait FeatureVisitor {
    /// The two n-grams at the start of one window.
    fn visit_ngrams(&mut self, short_hash: usize, long_hash: usize);
    /// A feature of one token or of the whole key.
    fn visit_structure(&mut self, hash: usize);
}

/// The number of calls of [`FeatureVisitor::visit_ngrams`] for `key`.
#[inline(always)]
pub(super) fn count_windows(key: &[u8]) -> usize {
    key.len().min(MAX_KEY_BYTES).saturating_sub(WINDOW_BYTES - 1)
}

/// Passes every feature of `key` to `visitor`.
#[inline(always)]
pub(crate) fn visit_features(key: &[u8], visitor: &mut impl FeatureVisitor) {
    let head = &key[..key.len().min(MAX_KEY_BYTES)];
    // Bit `i` is the flag of byte `i`. A branch on each flag would be mispredicted.
    let push_flag =
        |mask: u64, &byte: &u8| 2 * mask + u64::from(DELIMITER_FLAGS[usize::from(byte)]);
    let mut delimiter_mask = head[count_windows(key)..].iter().rfold(0, push_flag);
    for window in head.array_windows::<WINDOW_BYTES>().rev() {
        // Bit `i` of a product depends on bits `0..=i` of the window. So the largest table indexes
        // n-grams of 2 and 4 bytes, and a smaller one shorter n-grams, which collide less.
        let product = u32::from_le_bytes(*window).wrapping_mul(WINDOW) as usize;
        visitor.visit_ngrams(product, product >> 16);
        delimiter_mask = push_flag(delimiter_mask, &window[0]);
    }

    let mut visit = |value: u64, multiplier: u64| {
        visitor.visit_structure((value.wrapping_mul(multiplier) >> 48) as usize);
    };
    // The last 8 delimiters, with the latest in the lowest byte.
    let (mut delimiters, mut token_start) = (0u64, 0);
    while delimiter_mask != 0 {
        let index = delimiter_mask.trailing_zeros() as usize;
        delimiter_mask &= delimiter_mask - 1;
        delimiters = delimiters << 8 | u64::from(head[index]);
        visit(encode_shape(delimiters, index - token_start), TOKEN_SHAPE);
        visit(delimiters & 0xFFFF_FFFF, RECENT_DELIMITERS);
        visit(delimiters, DELIMITER_HISTORY);
        token_start = index + 1;
    }
    let [prefix, suffix] = read_key_ends(key).map(u64::from);
    visit(encode_shape(delimiters << 8, head.len() - token_start), TOKEN_SHAPE);
    visit(delimiters, KEY_SHAPE);
    // Exact up to 32 bytes, then in steps of 16.
    visit(key.len().min(30 + key.len() / 16) as u64, KEY_LENGTH);
    visit(prefix & 0xFF_FFFF, KEY_PREFIX);
    visit(suffix & 0xFF_FFFF, KEY_SUFFIX);
    visit(suffix << 32 | delimiters & 0xFFFF_FFFF, KEY_SUFFIX);
}

/// A token's length, below the delimiters before and after it.
#[inline(always)]
fn encode_shape(delimiters: u64, token_len: usize) -> u64 {
    (delimiters & 0xFFFF) << 8 | token_len.min(MAX_SHAPE_LEN) as u64
}

/// The first and the last 4 bytes of `key`, padded with zeros. The outermost byte is the lowest.
#[inline(always)]
fn read_key_ends(key: &[u8]) -> [u32; 2] {
    if let Some((first, last)) = key.first_chunk().zip(key.last_chunk()) {
        return [u32::from_le_bytes(*first), u32::from_be_bytes(*last)];
    }
    let push_byte = |word: u32, &byte: &u8| word << 8 | u32::from(byte);
    [key.iter().rfold(0, push_byte), key.iter().fold(0, push_byte)]
}
