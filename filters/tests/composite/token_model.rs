//! The token model: its selection, its documented scores and its stored format.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_filters::{FilterKind, Models};

use crate::fixtures::*;

/// A `partitioned` filter with a token model over `format_fixture_key(0..1000, true)`. It is part of
/// the stored format and must not be regenerated.
const FIXTURE: &[u8] = include_bytes!("fixtures/token.bin");

/// Stored and absent paths have the same letters and delimiters, in another order.
fn generate_paths(count: usize, is_stored: bool, seed: u64) -> Vec<Vec<u8>> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut generate_path = |_| {
        let mut path = Vec::new();
        for &delimiter in if is_stored { b"./-/." } else { b".-//." } {
            let token_len = random.random_range(4..9);
            path.extend((0..token_len).map(|_| random.random_range(b'a'..=b'z')));
            path.push(delimiter);
        }
        path
    };
    (0..count).map(&mut generate_path).collect()
}

fn format_fixture_key(number: u32, is_stored: bool) -> Vec<u8> {
    let [first, second] = if is_stored { ['.', '/'] } else { ['/', '.'] };
    let padding = "é".repeat(number as usize % 40);
    format!("{number:05}{first}{:05}{second}{padding}", number * 7).into_bytes()
}

/// The score as `docs/learned-filters.md` defines it, without the optimizations of the model.
fn compute_reference_score(table: &[u8], key: &[u8]) -> i32 {
    let get_low = |hash: u64| i32::from(table[hash as usize % table.len()] % 16) - 8;
    let get_high = |hash: u64| i32::from(table[hash as usize % table.len()] / 16) - 8;
    let head = &key[..key.len().min(64)];
    let (mut ngram_sum, mut window_count) = (0, 0);
    for window in head.array_windows() {
        let product = u64::from(u32::from_le_bytes(*window).wrapping_mul(0x6A09_E667));
        ngram_sum += get_low(product) + get_high(product >> 16);
        window_count += 1;
    }

    let (mut features, mut history, mut token_len) = (Vec::new(), 0u64, 0);
    let encode_shape = |history: u64, token_len: u64| history % (1 << 16) * 256 + token_len.min(24);
    for &byte in head {
        if !byte.is_ascii() || byte.is_ascii_alphanumeric() {
            token_len += 1;
            continue;
        }
        history = history << 8 | u64::from(byte);
        features.push((encode_shape(history, token_len), 0xBB67_AE85_84CA_A73B));
        features.push((history % (1 << 32), 0x3C6E_F372_FE94_F82B));
        features.push((history, 0xA54F_F53A_5F1D_36F1));
        token_len = 0;
    }
    let add_byte = |sum, (index, &byte): (usize, &u8)| sum | u64::from(byte) << (8 * index);
    let prefix = key.iter().take(3).enumerate().fold(0, add_byte);
    let suffix = key.iter().rev().take(4).enumerate().fold(0, add_byte);
    features.extend([
        (encode_shape(history << 8, token_len), 0xBB67_AE85_84CA_A73B),
        (history, 0x5BE0_CD19_137E_2179),
        (key.len().min(30 + key.len() / 16) as u64, 0x1F83_D9AB_FB41_BD6B),
        (prefix, 0x510E_527F_ADE6_82D1),
        (suffix % (1 << 24), 0x9B05_688C_2B3E_6C1F),
        ((suffix << 32) + history % (1 << 32), 0x9B05_688C_2B3E_6C1F),
    ]);
    let get_weight = |&(value, factor): &(u64, u64)| get_low(value.wrapping_mul(factor) >> 48);
    let ngram_scale = 98_304i32.checked_div(window_count).unwrap_or(0).isqrt();
    ngram_scale * ngram_sum + 64 * features.iter().map(get_weight).sum::<i32>()
}

#[test]
fn delimiter_order_is_learned_by_the_token_model() {
    let (keys, sample) = (generate_paths(30_000, true, 1), generate_paths(5000, false, 2));
    let budget_bytes = 30_000 * 4 / 8;
    let builder = create_builder(FilterKind::Auto).bytes(budget_bytes);
    let blob = builder.absent(&to_slices(&sample)).build(&to_slices(&keys));
    assert_eq!(parse(&blob).tuning().unwrap().model().name(), "token");
    let filter = load(&blob, budget_bytes);
    assert_no_false_negatives(&filter, &keys);
    let ribbon_rate = 1.0 / 16.0;
    assert!(measure_rate(&filter, &generate_paths(50_000, false, 3)) < ribbon_rate / 100.0);
}

#[test]
fn scores_match_the_documented_definition() {
    let mut random = StdRng::seed_from_u64(1);
    let alphabets: [&[u8]; 3] = [b"./\0", b"aZ09/:@[`{\x7F\x80\xFF", &Vec::from_iter(0..=255)];
    for table_len in [64, 2048, 65_536] {
        let table: Vec<u8> = (0..table_len).map(|_| random.random()).collect();
        let model = Models::default().decode("token", 1, &table).unwrap();
        assert_eq!(model.to_bytes(), table);
        for key_len in (0..140).chain([65_535]) {
            for alphabet in alphabets {
                let pick_byte = |_| alphabet[random.random_range(0..alphabet.len())];
                let key: Vec<u8> = (0..key_len).map(pick_byte).collect();
                let expected = compute_reference_score(&table, &key);
                assert_eq!(model.score(&key), Some(expected), "key {key:?}");
            }
        }
    }
}

#[test]
fn table_length_must_be_a_power_of_two_within_bounds() {
    for table_len in [0, 1, 32, 65, 96, 1 << 17] {
        assert!(Models::default().decode("token", 1, &vec![0; table_len]).is_none());
    }
}

#[test]
fn stored_filter_stays_readable() {
    let stored = parse(FIXTURE);
    assert_eq!(stored.tuning().unwrap().model().name(), "token");
    let filter = load(FIXTURE, 2000);
    let keys = Vec::from_iter((0..1000).map(|number| format_fixture_key(number, true)));
    assert_no_false_negatives(&filter, &keys);
    let absent = Vec::from_iter((0..1000).map(|number| format_fixture_key(number, false)));
    assert_eq!(measure_rate(&filter, &absent), 0.0);
}
