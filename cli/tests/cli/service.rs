//! What an operator does beside a running service: diagnosis, pipelines and dumps.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tamis::hooks::Event;
use tamis::{Batch, Compression, Db, Durability, KeyspaceOptions, Options, PrefixLength};

use crate::{CliFixture, generate_lines};

/// A wait that exceeds this is a deadlock.
const TIMEOUT: Duration = Duration::from_secs(120);

fn open_writer(cli: &CliFixture, name: &str, options: Options) -> Db {
    Db::open(cli.resolve_path(name), options.durability(Durability::Buffered)).unwrap()
}

fn ingest_keys(db: &Db, count: u32) {
    db.ingest((0..count).map(|number| (number.to_be_bytes(), [0; 20]))).unwrap();
}

/// Asserts that the first finding has `kind`, and that the text starts with it and has `cause`.
fn assert_first_finding(cli: &CliFixture, kind: &str, cause: &str) {
    assert_eq!(cli.run_json("stats db")["diagnosis"][0]["kind"], kind);
    let text = cli.run_text("stats db");
    let first_line = text.lines().next().unwrap();
    assert!(first_line.starts_with("Diagnosis: ") && first_line.contains(cause), "{text}");
}

#[test]
fn the_command_for_tombstones_runs_in_a_shell_and_resolves_them() {
    let (cli, name) = (CliFixture::new(), "it's \"my\" $store");
    let writer = open_writer(&cli, "source", Options::default());
    ingest_keys(&writer, 5000);
    let mut batch = Batch::new();
    (0..5000u32).for_each(|number| batch.delete(number.to_be_bytes()));
    writer.write(batch).and_then(|()| writer.checkpoint(cli.resolve_path(name))).unwrap();
    let get_diagnosis = || {
        let output = cli.build_command("stats --json").arg(name).output().unwrap();
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["diagnosis"].take()
    };
    let finding = &get_diagnosis()[0];
    assert!(finding["message"].as_str().unwrap().contains("tombstones"), "{finding}");
    let script = format!("tamis() {{ \"$0\" \"$@\"; }}; {}", finding["command"].as_str().unwrap());
    let mut shell = std::process::Command::new("sh");
    let output = shell.args(["-c", &script, env!("CARGO_BIN_EXE_tamis")]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(get_diagnosis(), serde_json::json!([]));
}

#[test]
fn stats_names_flushed_tombstones() {
    let cli = CliFixture::new();
    // Tiered compaction leaves two runs alone, and this much garbage is below the minimum for a purge.
    let writer =
        open_writer(&cli, "db", Options::default().compaction(tamis::CompactionStyle::Tiered));
    ingest_keys(&writer, 1000);
    (0..900u32).for_each(|number| writer.delete(number.to_be_bytes()).unwrap());
    writer.flush().unwrap();
    assert_first_finding(&cli, "tombstones", "Tombstones");
}

#[test]
fn stats_names_the_snapshot_of_another_process() {
    let cli = CliFixture::new();
    let writer = open_writer(&cli, "db", Options::default());
    ingest_keys(&writer, 10_000);
    let _snapshot = writer.snapshot();
    writer.clear().and_then(|()| writer.compact()).unwrap();
    assert_first_finding(&cli, "old_snapshot", &format!("process {}", std::process::id()));
}

#[test]
fn stats_names_a_small_filter_budget() {
    let cli = CliFixture::new();
    cli.write_file("keys", generate_lines("key", 5000));
    cli.run_text("load db keys --bits-per-key 2");
    assert_first_finding(&cli, "filter_memory", "Filters are short of memory");
    cli.run_text("tune db --bits-per-key 10");
    assert!(cli.run_text("stats db").starts_with("Diagnosis: no problem found."));
}

#[test]
fn stats_names_the_stall_of_another_process() {
    let (cli, gate) = (CliFixture::new(), Arc::new(Mutex::new(())));
    let flush_gate = gate.clone();
    let options = Options::default().write_buffer_bytes(64 << 10).listener(move |_: &Event| {
        if thread::current().name() == Some("tamis-worker") {
            drop(flush_gate.lock());
        }
    });
    let writer = open_writer(&cli, "db", options);
    thread::scope(|scope| {
        let (_guard, deadline) = (gate.lock(), Instant::now() + TIMEOUT);
        scope.spawn(|| (0..2000u32).for_each(|n| writer.put(n.to_be_bytes(), [0; 500]).unwrap()));
        while !cli.run_text("stats db").starts_with("Diagnosis: Writes are stalled now") {
            assert!(Instant::now() < deadline, "no stall was reported");
        }
        assert_eq!(cli.run_json("stats db")["diagnosis"][0]["kind"], "write_stalls");
    });
}

#[test]
fn lookup_prints_found_or_absent_keys_in_order() {
    let cli = CliFixture::new();
    let select = |step| (0..30_000).rev().filter(move |n| n % 3 == step).map(|n| format!("k{n}\n"));
    cli.write_file("keys", select(0).collect::<String>());
    cli.write_file("queries", select(0).zip(select(1)).map(|(a, b)| a + &b).collect::<String>());
    cli.run_text("load db keys");
    assert!(cli.run_text("lookup db queries --print found") == select(0).collect::<String>());
    assert!(cli.run_text("lookup db - --print absent < queries") == select(1).collect::<String>());
    cli.write_file("hex", "6b30\n0a00\nxyz\n");
    assert_eq!(cli.run_with_status(2, "lookup db hex --hex --print absent").stdout, b"0a00\n");
    cli.assert_error("lookup db keys --print found --json", &["--json"]);
}

#[test]
fn lookup_answers_each_line_of_a_slow_pipe_and_exits_quietly_on_a_closed_one() {
    let cli = CliFixture::new();
    cli.run_text("put db stored value");
    let mut command = cli.build_command("lookup db - --print absent");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (sender, lines) = mpsc::channel();
    let reader = thread::spawn(move || {
        BufReader::new(output).lines().take(3).for_each(|line| sender.send(line.unwrap()).unwrap())
    });
    for (written, expected) in [("a\n", "a"), ("stored\nb\r\nlo", "b"), ("ng\n", "long")] {
        input.write_all(written.as_bytes()).unwrap();
        assert_eq!(lines.recv_timeout(TIMEOUT).unwrap(), expected);
    }
    reader.join().unwrap();
    while input.write_all(b"more\n").is_ok() {}
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn lookup_reads_no_large_value() {
    let cli = CliFixture::new();
    cli.write_file("value", [7; 100_000]);
    cli.write_file("keys", "large\n");
    cli.run_text("put db large --value-file value");
    let mut paths = cli.resolve_path("db").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let path = paths.find(|path| path.extension().is_some_and(|name| name == "blob")).unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[50_000] ^= 1;
    std::fs::write(path, bytes).unwrap();
    cli.assert_error("get db large", &["corrupt"]);
    assert_eq!(cli.run_text("lookup db keys --print found"), "large\n");
    let output = cli.run_with_status(1, "verify db").stdout;
    assert!(output.starts_with(b"Corruption in 1 file"), "{}", output.escape_ascii());
}

#[test]
fn a_dump_restores_keyspace_settings_and_each_expiry() {
    let cli = CliFixture::new();
    let source = open_writer(&cli, "db", Options::default().prefix_length(PrefixLength::Off));
    let events = source.create_keyspace("events", KeyspaceOptions::default()).unwrap();
    events.put("permanent", "").unwrap();
    let options = (KeyspaceOptions::default().ttl(Duration::from_hours(900)).large_value_bytes(99))
        .compression(Compression::Lz4)
        .prefix_length(PrefixLength::Fixed(3));
    source.create_keyspace("events", options).unwrap().put("expiring", "").unwrap();
    let dump = cli.run_text("dump db");
    cli.write_file("dump", &dump);
    cli.run_text("load copy dump");
    assert_eq!(cli.run_text("dump copy"), dump);
    let copy = Db::open(cli.resolve_path("copy"), Options::default()).unwrap();
    for name in source.keyspaces() {
        let [expected, found] = [&source, &copy].map(|db| db.keyspace(&name).unwrap().settings());
        assert_eq!(found.unwrap(), expected.unwrap());
    }
    cli.run_text("load overridden dump --prefix-length 5");
    assert!(cli.run_text("dump overridden").contains("compression=lz4 prefix-length=5 "));
    for setting in ["compression=zstd", "default-ttl=0s", "large-value-size=0", "prefix-length"] {
        cli.write_file("invalid", format!("#tamis-dump 1\n#settings {setting}\n#end 0\n"));
        cli.assert_error("load new invalid", &["line 2", setting, "Nothing was stored"]);
    }
}

#[test]
fn the_refresh_experiment_reports_each_change() {
    let outcome = CliFixture::new().run_json("bench refresh --keys 20000");
    assert_eq!(outcome["rows"].as_array().unwrap().len(), 5);
}
