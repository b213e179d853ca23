//! Gives a store a model of your own: here one that knows the check digit of product codes.

use std::sync::Arc;

use tamis::hooks::{FilterChoice, FilterRequest};
use tamis::{Db, FilterBudget, FilterKind, Model, Models, Options};

/// Scores 1 for a 13-digit code whose last digit is right, and 0 for anything else.
struct CheckDigit;

impl Model for CheckDigit {
    fn name(&self) -> &str {
        "check-digit"
    }

    fn version(&self) -> u32 {
        1
    }

    fn score(&self, key: &[u8]) -> Option<i32> {
        let digits = key.iter().map(|byte| u32::from(byte.wrapping_sub(b'0')));
        let sum: u32 = digits.zip([1, 3].iter().cycle()).map(|(digit, by)| digit * by).sum();
        Some((key.len() == 13 && sum.is_multiple_of(10)).into())
    }

    fn to_bytes(&self) -> Vec<u8> {
        Vec::new()
    }

    fn resident_bytes(&self) -> u64 {
        0
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::default()
        .filter_budget(FilterBudget::BitsPerKey(4.0))
        .models(Models::default().with("check-digit", 1, |_| Some(CheckDigit)))
        .filter_policy(|_: &FilterRequest| {
            Ok(FilterChoice::with_model(FilterKind::Auto, Arc::new(CheckDigit)))
        });
    let directory = tempfile::tempdir()?;
    let db = Db::open(&directory, options)?;

    // Most valid codes are stored. Lookups that fail are mostly of mistyped ones.
    let codes = (0..400_000u64).map(|number| format!("{:013}", number * 7919));
    let (stored, absent): (Vec<_>, Vec<_>) =
        codes.partition(|code| CheckDigit.score(code.as_bytes()) == Some(1) && code.contains('7'));
    db.ingest(stored.iter().map(|code| (code, "in stock")))?;
    let plain = db.stats().forecast.current;
    db.tune(&absent)?;
    let learned = db.stats().forecast.current;

    assert!(learned < plain / 5.0);
    println!("Wasted probes per 1,000 absent lookups: {plain:.1} without, {learned:.1} with it.");
    Ok(db.close()?)
}
