//! Sets a higher probe cost for an archive keyspace, so that its filters get more of the budget.

use tamis::hooks::TableInfo;
use tamis::{Db, KeyspaceOptions, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cost = |table: &TableInfo| Ok(if table.keyspace == "archive" { 64.0 } else { 1.0 });
    let directory = tempfile::tempdir()?;
    let db = Db::open(&directory, Options::default().probe_cost(cost))?;
    let archive = db.create_keyspace("archive", KeyspaceOptions::default())?;
    for keyspace in [&*db, &archive] {
        keyspace.ingest((0..50_000u32).map(|number| (number.to_be_bytes(), "value")))?;
    }
    let runs = db.stats().runs;
    runs.iter().for_each(|run| println!("{}: {:.1} bits per key", run.keyspace, run.bits_per_key));
    assert!(runs[1].bits_per_key > runs[0].bits_per_key + 5.0);
    Ok(db.close()?)
}
