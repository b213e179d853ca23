//! Repeatedly kills a writer process with `SIGKILL`, on the real file system.

use std::assert_matches;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rand::prelude::*;
use tamis::{Batch, Db, Durability, Error, Options};

use crate::support::reading::read_contents;
use crate::support::{Entries, child, key, select_size};

const KEY_COUNT: u64 = 1_000;
const ACKNOWLEDGED: &str = "acknowledged ";

fn small_buffer_options() -> Options {
    Options::default().write_buffer_bytes(16 << 10).table_bytes(8 << 10)
}

/// The puts and the delete of the batch with this number.
fn get_batch_writes(number: u64) -> [(Vec<u8>, Option<Vec<u8>>); 3] {
    let value = || Some(number.to_string().into_bytes());
    [
        (b"last".into(), value()),
        (key(number * 7 % KEY_COUNT), value()),
        (key(number * 13 % KEY_COUNT), None),
    ]
}

fn read_last_batch_number(db: &Db) -> u64 {
    db.get("last").unwrap().map_or(0, |value| str::from_utf8(&value).unwrap().parse().unwrap())
}

/// If the parent exits first, the closed stdout pipe terminates the loop.
fn write_until_killed(dir: &Path) {
    let buffered = std::env::var_os("BUFFERED").is_some();
    let durability = if buffered { Durability::Buffered } else { Durability::Sync };
    println!("\nopening");
    let db = Db::open(dir, small_buffer_options().durability(durability)).unwrap();
    for number in read_last_batch_number(&db) + 1..u64::MAX {
        let mut batch = Batch::new();
        for (key, value) in get_batch_writes(number) {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        db.write(batch).unwrap();
        println!("{ACKNOWLEDGED}{number}");
    }
}

#[test]
fn killed_writer_loses_no_acknowledged_write() {
    if let Some(dir) = child::get_directory() {
        return write_until_killed(&dir);
    }
    let (dir, rng) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(9));
    let keys: Vec<_> = (0..KEY_COUNT).map(key).collect();
    let (mut expected, mut written) = (Entries::new(), 0);
    let kill_count = select_size(12, 200);
    for round in 0..kill_count {
        let setup = if round % 2 == 0 { "" } else { "export BUFFERED=1" };
        let mut writer =
            child::build_command(dir.path(), setup).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
        lines.find(|line| line == "opening").unwrap();
        let mut numbers = lines.filter_map(|line| line.strip_prefix(ACKNOWLEDGED)?.parse().ok());
        let mut acknowledged = written;
        // Every fifth writer is killed during recovery.
        if round % 5 != 4 {
            acknowledged = numbers.nth(rng.random_range(0..[150, 2_000][round % 2])).unwrap();
            assert_matches!(Db::open(&dir, small_buffer_options()), Err(Error::Locked { .. }));
        }
        std::thread::sleep(Duration::from_micros(rng.random_range(0..5_000)));
        writer.kill().unwrap();
        assert_eq!(writer.wait().unwrap().signal(), Some(9));
        acknowledged = numbers.last().unwrap_or(acknowledged);

        // Opens read-only, so that the next writer performs the recovery.
        let db = Db::open(&dir, small_buffer_options().read_only(round + 1 < kill_count)).unwrap();
        let last = read_last_batch_number(&db);
        assert!(
            (acknowledged..=acknowledged + 1).contains(&last),
            "recovered batch {last}, acknowledged {acknowledged}"
        );
        for (key, value) in (written + 1..=last).flat_map(get_batch_writes) {
            match value {
                Some(value) => expected.insert(key, value),
                None => expected.remove(&key),
            };
        }
        written = last;
        assert!(read_contents(&db, &keys).into_values().eq([expected.clone()]));
    }
    assert!(tamis::verify(&dir, small_buffer_options()).unwrap().is_sound());
    println!("{kill_count} kills, {written} batches");
}
