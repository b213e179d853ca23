//! What `tamis load`, `lookup` and `scan` cost beyond the library calls that they make.
//!
//! `cargo bench -p tamis-cli --bench overhead -- KEYS_FILE ABSENT_FILE`, with one key a line.
//! The library receives keys that are already in memory. The command is timed from its start to
//! its exit, so reading the file is included.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use tamis::{Batch, Db, Durability, Options};

const ROUND_COUNT: usize = 5;
const KEYS_PER_WRITE: usize = 1024;
const KEYS_PER_READ: usize = 256;

fn main() -> Result<()> {
    let files: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let [keys_file, absent_file] = &files[..] else {
        eprintln!("Skipped: expected KEYS_FILE and ABSENT_FILE after `--`.");
        return Ok(());
    };
    let directory = tempfile::tempdir()?;
    let store = directory.path().join("store");
    println!("median of {ROUND_COUNT}    library    command  ratio");
    let remove_store = || if store.exists() { std::fs::remove_dir_all(&store) } else { Ok(()) };
    compare_timings("load", keys_file, &store, remove_store, load_keys)?;
    compare_timings("lookup", keys_file, &store, || Ok(()), lookup_keys)?;
    compare_timings("lookup", absent_file, &store, || Ok(()), lookup_keys)?;
    compare_timings("scan", keys_file, &store, || Ok(()), scan_keys)
}

fn load_keys(store: &Path, keys: &[&[u8]]) -> Result<OpenStore> {
    let db = Db::open(store, Options::default().durability(Durability::Buffered))?;
    for keys in keys.chunks(KEYS_PER_WRITE) {
        let mut batch = Batch::new();
        keys.iter().for_each(|key| batch.put(key, b""));
        db.write(batch)?;
    }
    db.flush()?;
    db.settle_for_reads()?;
    db.close()?;
    Ok(None)
}

fn lookup_keys(store: &Path, keys: &[&[u8]]) -> Result<OpenStore> {
    let db = Db::open(store, Options::default().read_only(true))?;
    for keys in keys.chunks(KEYS_PER_READ) {
        std::hint::black_box(db.multi_contains_key(keys)?);
    }
    Ok(Some(db))
}

fn scan_keys(store: &Path, keys: &[&[u8]]) -> Result<OpenStore> {
    let db = Db::open(store, Options::default().read_only(true))?;
    let entry_count = db.iter().try_fold(0, |count, entry| entry.map(|_| count + 1))?;
    ensure!(
        entry_count <= keys.len(),
        "expected at most {} entries, got {entry_count}",
        keys.len()
    );
    Ok(Some(db))
}

/// The store, if it is still open after the timed operation. Closing it is not timed.
type OpenStore = Option<Db>;

/// Times the library and the command in turn. `prepare` runs before each, untimed.
fn compare_timings(
    name: &str,
    file: &str,
    store: &Path,
    prepare: impl Fn() -> std::io::Result<()>,
    library: fn(&Path, &[&[u8]]) -> Result<OpenStore>,
) -> Result<()> {
    let text = std::fs::read(file)?;
    let keys: Vec<_> = text.split(|&byte| byte == b'\n').filter(|key| !key.is_empty()).collect();
    let command = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tamis"));
        command.arg(name).arg(store).args((name != "scan").then_some(file));
        let output = command.stdout(Stdio::null()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(None)
    };
    let implementations: [&dyn Fn() -> Result<OpenStore>; 2] =
        [&|| library(store, &keys), &command];
    let mut seconds = [[0.0; ROUND_COUNT]; 2];
    for round in 0..ROUND_COUNT {
        for (implementation, seconds) in implementations.iter().zip(&mut seconds) {
            prepare()?;
            let started = Instant::now();
            let _open = implementation()?;
            seconds[round] = started.elapsed().as_secs_f64();
        }
    }
    let [library, command] = seconds.map(|mut seconds| {
        seconds.sort_by(f64::total_cmp);
        1e3 * seconds[ROUND_COUNT / 2]
    });
    println!("{name:<11} {library:>7.1} ms {command:>7.1} ms {:>6.2}  {file}", command / library);
    Ok(())
}
