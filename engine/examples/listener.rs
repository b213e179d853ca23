//! Prints what flushes, compactions and the budget do.

use tamis::hooks::Event;
use tamis::{Db, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::default().listener(|event: &Event| match event {
        Event::Flush { entries, duration, .. } => println!("flushed {entries} in {duration:?}"),
        Event::Compaction { runs_merged, .. } => println!("merged {runs_merged} runs"),
        other => println!("{other:?}"),
    });
    let directory = tempfile::tempdir()?;
    let db = Db::open(&directory, options)?;
    for key in ["first", "second"] {
        db.put(key, "value")?;
        db.flush()?;
    }
    db.compact()?;
    Ok(db.close()?)
}
