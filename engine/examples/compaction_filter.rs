//! Drops expired entries. Each value begins with its expiry time in Unix seconds.

use std::time::UNIX_EPOCH;

use tamis::hooks::{HookResult, Verdict};
use tamis::{Db, Options};

fn expire(_keyspace: &str, _key: &[u8], value: &[u8]) -> HookResult<Verdict> {
    let expiry = u64::from_be_bytes(*value.first_chunk().ok_or("the value has no expiry")?);
    Ok(if expiry < UNIX_EPOCH.elapsed()?.as_secs() { Verdict::Drop } else { Verdict::Keep })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let db = Db::open(&directory, Options::default().compaction_filter(expire))?;
    db.put("stale", 0u64.to_be_bytes())?;
    db.put("lasting", u64::MAX.to_be_bytes())?;
    db.compact()?;
    assert!(!db.contains_key("stale")? && db.contains_key("lasting")?);
    println!("The compaction dropped the stale entry.");
    Ok(db.close()?)
}
