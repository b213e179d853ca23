use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;
use tamis::{Db, KeyspaceOptions, Options};

use crate::{CliFixture, generate_lines, to_f64};

/// A store of 40,000 keys, and a file of as many absent ones that lie between them.
fn create_loaded_fixture(options: &str) -> CliFixture {
    let cli = CliFixture::new();
    let keys = generate_lines("key", 40_000);
    cli.write_file("absent", keys.replace('\n', "?\n"));
    cli.write_file("keys", keys);
    assert_eq!(cli.run_json(&format!("load db keys {options}"))["rows"], 40_000);
    cli
}

pub fn read_store_files(cli: &CliFixture, store: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths =
        std::fs::read_dir(cli.resolve_path(store)).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

#[test]
fn one_key_is_put_read_and_deleted() {
    let cli = CliFixture::new();
    cli.run_text("put db ada 1815");
    cli.run_text("put db ada -1 --keyspace other");
    assert_eq!(cli.run_text("get db ada"), "1815\n");
    assert_eq!(cli.run_text("get db --hex 616461 --keyspace other"), "2d31\n");
    cli.run_text("delete db ada");
    assert!(cli.run_with_status(1, "get db ada").stdout.is_empty());
    assert_eq!(cli.run_text("scan db --keyspace other"), "ada\t-1\n");
    cli.assert_error("delete db ada --keyspace typo", &["no keyspace", "\"other\""]);
}

#[test]
fn json_entries_are_exact_or_rejected() {
    let cli = CliFixture::new();
    cli.run_text("put db \"é\u{9b} \\");
    cli.run_text("put db --hex ff 00");
    assert_eq!(cli.run_json("get db \"é\u{9b}"), json!({ "found": true, "value": "\\" }));
    assert!(cli.run_with_status(1, "get db absent --json").stdout.starts_with(b"{"));
    let first = json!({ "entries": [{ "key": "\"é\u{9b}", "value": "\\" }] });
    assert_eq!(cli.run_json("scan db --limit 1"), first);
    assert_eq!(cli.run_json("scan db --hex")["entries"][1], json!({ "key": "ff", "value": "00" }));
    assert_eq!(cli.run_json("scan db --prefix absent"), json!({ "entries": [] }));
    assert!(cli.run_with_status(2, "scan db --json").stderr.contains("pass --hex"));
}

#[test]
fn only_load_and_put_create_a_store() {
    let cli = CliFixture::new();
    cli.write_file("keys", "a\n");
    let commands = ["get db a", "delete db a", "scan db", "dump db", "lookup db keys", "stats db"];
    for line in commands.iter().chain(&[
        "tune db",
        "compact db",
        "verify db",
        "backup db copy",
        "salvage db copy",
    ]) {
        cli.assert_error(line, &["no store at", "tamis load"]);
        assert!(!cli.resolve_path("db").exists());
    }
}

#[test]
fn scan_takes_a_prefix_a_direction_and_a_limit() {
    let cli = create_loaded_fixture("");
    assert_eq!(cli.run_text("scan db --prefix key3999 --limit 2"), "key3999\nkey39990\n");
    assert_eq!(cli.run_text("scan db --prefix key3999 --limit 1 --reverse"), "key39999\n");
    assert_eq!(cli.run_text("scan db").lines().count(), 40_000);
}

#[test]
fn scan_and_delete_take_a_key_range() {
    let cli = CliFixture::new();
    cli.write_file("keys.txt", "a1\na2\na3\nb1\nb2\nc1\n");
    cli.run_text("load db keys.txt");
    assert_eq!(cli.run_text("scan db --from a2 --to b2"), "a2\na3\nb1\n");
    assert_eq!(cli.run_text("scan db --prefix a --from a2 --to z --reverse"), "a3\na2\n");
    assert_eq!(cli.run_text("scan db --hex --from 62 --count"), "3\n");
    assert_eq!(cli.run_json("scan db --count --limit 4")["count"], 4);
    assert_eq!(cli.run_json("scan db --hex --from 62 --estimate")["count"], 3);
    assert_eq!(cli.run_text("scan db --prefix absent --estimate"), "count\t0\ndisk_bytes\t0\n");

    cli.assert_error("delete db --from b --to a", &["--from must not be above --to"]);
    cli.assert_error("delete db --prefix=", &["--all"]);
    for line in ["delete db", "delete db a1 --prefix a", "delete db --all --to b"] {
        cli.run_with_status(2, line);
    }
    cli.run_text("delete db --prefix b");
    cli.run_text("delete db --from a2 --to a3");
    assert_eq!(cli.run_text("scan db"), "a1\na3\nc1\n");
    cli.write_file("db.dump", cli.run_text("dump db"));
    cli.run_text("load copy db.dump");
    assert_eq!(cli.run_text("scan copy"), "a1\na3\nc1\n");
    cli.run_text("delete db --all");
    assert_eq!(cli.run_json("stats db")["table_bytes"], 0);
}

#[test]
fn the_default_finds_every_key_and_wastes_less_than_uniform_bloom() {
    let cli = create_loaded_fixture("--write-buffer 256KiB");
    assert_eq!(cli.run_json("lookup db keys")["found"], 40_000);
    let before = read_store_files(&cli, "db");
    let [tuned, bloom] = ["", "--filter bloom --allocation uniform"]
        .map(|options| cli.run_json(&format!("lookup db absent {options}")));
    for result in [&tuned, &bloom] {
        assert_eq!((to_f64(&result["lookups"]), to_f64(&result["found"])), (40_000.0, 0.0));
        assert!(to_f64(&result["filter_bytes"]) <= to_f64(&result["filter_budget_bytes"]));
    }
    assert!(3.0 * to_f64(&tuned["probes_wasted"]) < to_f64(&bloom["probes_wasted"]));
    assert!(before == read_store_files(&cli, "db"), "lookup changed the store");
}

#[test]
fn tune_changes_the_persisted_settings_and_compact_leaves_one_run() {
    let cli = create_loaded_fixture("--write-buffer 256KiB --filter-budget 64KiB");
    assert_eq!(cli.run_json("stats db")["filter_budget_bytes"], 65_536);
    cli.run_text("tune db absent --bits-per-key 4");
    cli.run_text("compact db");
    let stats = cli.run_json("stats db");
    assert_eq!(stats["filter_budget_bytes"], 20_000);
    let [run] = stats["runs"].as_array().unwrap().as_slice() else { panic!("{stats}") };
    assert_eq!(run["entries"], 40_000);
    let parts = to_f64(&run["filter_bytes"]) + to_f64(&stats["remembered_bytes"]);
    assert_eq!(parts, to_f64(&stats["filter_bytes"]));
    cli.assert_html_report("stats db --tables");
}

#[test]
fn readers_run_concurrently_with_a_writer() {
    let cli = create_loaded_fixture("");
    let writer = Db::open(cli.resolve_path("db"), Options::default()).unwrap();
    writer.put("live", "yes").unwrap();
    assert_eq!(cli.run_text("get db live"), "yes\n");
    assert_eq!(cli.run_json("lookup db keys")["found"], 40_000);
    cli.run_text("backup db copy");
    assert_eq!(cli.run_text("dump copy"), cli.run_text("dump db"));
    cli.assert_error("put db a b", &["locked"]);
}

#[test]
fn dump_and_load_round_trip_any_store() {
    let cli = CliFixture::new();
    let entries: [(&[u8], &[u8]); 4] =
        [(b"", b""), (b"\0\r\n", b"\xff\t"), (b"#end 0", &[7; 200_000]), (&[0xff; 65_535], b"")];
    let db = Db::open(cli.resolve_path("db"), Options::default()).unwrap();
    db.create_keyspace("empty", KeyspaceOptions::default()).unwrap();
    let twelve = db.create_keyspace("zwölf", KeyspaceOptions::default()).unwrap();
    for (key, value) in entries {
        db.put(key, value).unwrap();
        twelve.put(key, key).unwrap();
    }
    let names = db.keyspaces();
    db.close().unwrap();

    cli.write_file("all", cli.run_text("dump db"));
    cli.run_text("load copy - < all");
    let copy = Db::open(cli.resolve_path("copy"), Options::default()).unwrap();
    assert_eq!(copy.keyspaces(), names);
    assert_eq!(copy.iter().count(), entries.len());
    for (key, value) in entries {
        assert_eq!(copy.get(key).unwrap().as_deref(), Some(value));
        assert_eq!(copy.keyspace("zwölf").unwrap().get(key).unwrap().as_deref(), Some(key));
    }

    cli.write_file("one", cli.run_text("dump db --keyspace zwölf"));
    cli.run_text("load moved one --keyspace twelve");
    assert_eq!(
        cli.run_text("dump moved --keyspace twelve"),
        cli.run_text("dump db --keyspace zwölf")
    );
    cli.assert_error("load moved all --keyspace twelve", &["omit --keyspace"]);
}

#[test]
fn stats_measures_rates_and_forecasts_other_budgets() {
    let cli = create_loaded_fixture("--bits-per-key 5");
    let stats = cli.run_json("stats db --lookup absent");
    let run = &stats["runs"][0];
    let error = to_f64(&run["measured_rate"]) / to_f64(&run["predicted_rate"]);
    assert!((0.8..1.25).contains(&error), "{run}");
    let forecast =
        ["twice_budget", "current", "half_budget"].map(|b| to_f64(&stats["forecast"][b]));
    assert!(forecast.is_sorted_by(|lower, higher| 4.0 * lower < *higher), "{forecast:?}");
    assert!(cli.run_json("stats db")["runs"][0]["measured_rate"].is_null());
}

#[test]
fn tune_learns_from_a_sample_and_the_store_keeps_the_model() {
    let cli = create_loaded_fixture("--bits-per-key 4");
    cli.write_file("sample", generate_lines("key2-absent", 20_000));
    cli.write_file("held-out", generate_lines("key2-absent7", 10_000));
    let wasted =
        || to_f64(&cli.run_json("lookup db held-out --allocation monkey")["probes_wasted"]);
    let before = wasted();
    assert_eq!(cli.run_json("tune db sample")["learned_tables"], 1);
    assert!(10.0 * wasted() < before);
    assert_eq!(cli.run_json("lookup db keys")["found"], 40_000);
    assert!(cli.run_text("tune db sample --filter bloom").contains("learns nothing"));
    cli.write_file("empty", "");
    cli.assert_error("tune db empty --bits-per-key 9", &["no keys"]);
    assert_eq!(cli.run_json("stats db")["filter_budget_bytes"], 20_000);
}

#[test]
fn lookup_with_settle_waits_for_model_training() {
    let cli = create_loaded_fixture("--bits-per-key 4");
    cli.write_file("sample", generate_lines("key2-absent", 100_000));
    let wasted =
        |options| to_f64(&cli.run_json(&format!("lookup db sample {options}"))["probes_wasted"]);
    // The kind is forced, because `auto` trains only if the measured probe time pays for it.
    assert!(3.0 * wasted("--settle --filter partitioned") < wasted("--allocation monkey"));
}

#[test]
fn keyspaces_are_listed_and_dropped() {
    let cli = create_loaded_fixture("--keyspace words --compression lz4");
    let listed = &cli.run_json("keyspace list db")["keyspaces"][1];
    assert_eq!((&listed["name"], &listed["entries"]), (&"words".into(), &40_000.into()));
    assert_eq!(cli.run_json("lookup db keys")["found"], 0);
    assert_eq!(cli.run_json("lookup db keys --keyspace words")["found"], 40_000);
    cli.run_text("keyspace drop db words");
    cli.assert_error("scan db --keyspace words", &["no keyspace"]);
}

/// Flips a bit in the file with this extension, and checks that `verify` names it.
fn corrupt_file(cli: &CliFixture, extension: &str, offset: fn(usize) -> usize) {
    cli.run_text("verify db");
    let has_extension = |path: &PathBuf| path.extension().is_some_and(|found| found == extension);
    let (path, mut bytes) =
        read_store_files(cli, "db").into_iter().find(|file| has_extension(&file.0)).unwrap();
    let offset = offset(bytes.len());
    bytes[offset] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    let found = String::from_utf8(cli.run_with_status(1, "verify db").stdout).unwrap();
    assert!(found.contains(path.file_name().unwrap().to_str().unwrap()), "{found}");
}

#[test]
fn verify_finds_a_corrupt_table_and_salvage_copies_the_rest() {
    let cli = create_loaded_fixture("");
    corrupt_file(&cli, "table", |_| 1000);
    cli.assert_error("lookup db keys", &[".table", "tamis salvage"]);
    assert!(cli.run_text("salvage db new").contains("Affected ranges"));
    cli.run_text("verify new");
    assert!((39_000.0..40_000.0).contains(&to_f64(&cli.run_json("lookup new keys")["found"])));
    cli.assert_error("salvage db new", &["new directory"]);
}

#[test]
fn corrupt_filter_changes_no_result_and_is_rebuilt() {
    let cli = create_loaded_fixture("");
    corrupt_file(&cli, "filter", |length| length - 1000);
    assert_eq!(cli.run_json("lookup db keys")["found"], 40_000);
    cli.run_text("tune db --rebuild");
    cli.run_text("verify db");
}

#[test]
fn backup_verifies_the_copy_unless_told_not_to() {
    let cli = create_loaded_fixture("");
    cli.run_text("load intact keys");
    corrupt_file(&cli, "table", |_| 1000);
    cli.assert_error("backup db corrupt", &["failed verification", ".table"]);
    assert_eq!(cli.run_json("backup db unverified --no-verify")["verified"], false);
    assert_eq!(cli.run_json("backup intact second")["verified"], true);
}

#[test]
fn size_on_disk_counts_every_file() {
    let cli = create_loaded_fixture("");
    for line in ["tune db --compression lz4", "compact db", "stats db", "load db absent"] {
        let get_directory_bytes =
            || read_store_files(&cli, "db").values().map(|bytes| bytes.len() as u64).sum::<u64>();
        let text = cli.run_text(line);
        let expected = format!("{} on disk", bytesize::ByteSize(get_directory_bytes()));
        assert!(text.contains(&expected), "tamis {line}: expected {expected} in {text}");
        assert_eq!(cli.run_json(line)["disk_bytes"], get_directory_bytes(), "tamis {line}");
    }
}

#[test]
fn compact_with_a_range_or_a_keyspace_leaves_the_garbage_outside_it() {
    let cli = CliFixture::new();
    let db = Db::open(cli.resolve_path("db"), Options::default().table_bytes(8 << 10)).unwrap();
    let other = db.create_keyspace("other", KeyspaceOptions::default()).unwrap();
    for keyspace in [&*db, &other] {
        keyspace.ingest((1000..2000).map(|number| (number.to_string(), [0; 100]))).unwrap();
        keyspace.delete("1000").and(keyspace.delete("1999")).unwrap();
    }
    db.close().unwrap();
    for (options, entry_count) in
        [("--prefix 15", 2004), ("--to 1001", 2002), ("--keyspace other", 1998), ("", 1996)]
    {
        assert_eq!(
            cli.run_json(&format!("compact db {options}"))["entries"],
            entry_count,
            "{options}"
        );
    }
    cli.assert_error("compact db --from b --to a", &["--from"]);
    cli.assert_error("compact db --keyspace missing", &["missing", "other"]);
}

#[test]
fn load_of_short_keys_works_under_a_small_memory_limit() {
    let cli = CliFixture::new();
    cli.write_file("keys", String::from_iter((0..50_000).map(|number| format!("{number}\n"))));
    cli.run_text("load db keys --memory-limit 5MB");
    assert_eq!(cli.run_text("scan db").lines().count(), 50_000);
}
