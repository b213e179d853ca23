//! Expiring writes for the model test. Each value starts with its own expiry, so that the reference
//! model stays a plain map.

use std::time::{Duration, SystemTime};

use rand::prelude::*;
use tamis::hooks::Clock;
use tamis::{Batch, Db};

use super::StoreContents;
use super::clock::SimulatedClock;
use super::script::{Write, random_write};

/// No other value of a script starts with it, since those repeat every 5 bytes.
const MARKER: &[u8] = b"expires at ";
const MAX_TTL_MILLIS: u64 = 20;

/// The expiry that `value` was written with.
pub fn parse_expiry(value: &[u8]) -> Option<SystemTime> {
    let millis = u64::from_be_bytes(*value.strip_prefix(MARKER)?.first_chunk()?);
    Some(SystemTime::UNIX_EPOCH + Duration::from_millis(millis))
}

/// Writes random entries with a time to live through one of the write methods, then advances the
/// clock. Returns the number of entries that have expired.
pub fn write_and_advance_clock(
    db: &Db,
    clock: &SimulatedClock,
    contents: &mut StoreContents,
    rng: &mut StdRng,
) -> usize {
    let (mut batch, mut transaction, method) =
        (Batch::new(), db.transaction(), rng.random_range(0..4));
    for _ in 0..rng.random_range(0..20) {
        let Write { keyspace: name, key, value, .. } = random_write(rng, contents);
        let ttl = Duration::from_millis(rng.random_range(0..MAX_TTL_MILLIS));
        let (keyspace, expiry) = (db.keyspace(&name).unwrap(), clock.now() + ttl);
        let millis = expiry.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64;
        let value = [MARKER, &millis.to_be_bytes(), &value.unwrap_or_default()].concat();
        match method {
            0 => keyspace.put_with_ttl(&key, &value, ttl).unwrap(),
            1 => batch.put_with_ttl_in(&keyspace, &key, &value, ttl),
            2 => batch.put_with_expiry_in(&keyspace, &key, &value, expiry),
            _ => transaction.put_with_ttl_in(&keyspace, &key, &value, ttl),
        }
        contents.get_mut(&name).unwrap().insert(key, value);
    }
    transaction.commit().and_then(|()| db.write(batch)).unwrap();

    clock.advance(Duration::from_millis(rng.random_range(0..MAX_TTL_MILLIS / 4)));
    let is_expired = |value: &[u8]| parse_expiry(value).is_some_and(|time| time <= clock.now());
    let entries = contents.values_mut();
    entries.map(|entries| entries.extract_if(.., |_, value| is_expired(value)).count()).sum()
}
