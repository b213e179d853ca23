//! Uses arbitrary bytes as a serialized built-in model and as training keys.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tamis_filters::{FilterKind, Models};
use tamis_fuzz::{assert_no_false_negatives, create_builder};

fuzz_target!(|data: &[u8]| {
    let Some((&[choice, separator, budget], bytes)) = data.split_first_chunk() else { return };
    let keys: Vec<&[u8]> = bytes.split(|&byte| byte == separator).take(64).collect();
    // An index suffix makes the sample large enough for any input.
    let absent =
        (0..120u8).zip(keys.iter().cycle()).map(|(index, key)| [key, &[index][..]].concat());
    let absent: Vec<_> = absent.collect();
    let absent: Vec<_> = absent.iter().map(Vec::as_slice).collect();
    let kinds =
        [FilterKind::Auto, FilterKind::Learned, FilterKind::Sandwich, FilterKind::Partitioned];
    let mut builder = create_builder(kinds[usize::from(choice % 4)]).absent(&absent);

    if let Some(name) = ["histogram", "ngram", "token"].get(usize::from(choice / 4 % 4)) {
        let decode = |bytes: &[u8]| Models::default().decode(name, 1, bytes);
        let Some(model) = decode(bytes) else { return };
        let round_tripped = decode(&model.to_bytes()).unwrap();
        assert!(model.resident_bytes() <= bytes.len() as u64 + 128);
        for key in &keys {
            assert_eq!(model.score(key).unwrap(), round_tripped.score(key).unwrap());
        }
        builder = builder.model(model);
    }
    assert_no_false_negatives(builder, &keys, u64::from(budget).pow(2));
});
