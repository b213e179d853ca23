//! Expiry and large values.

use std::time::SystemTime;

use super::{CliFixture, to_f64};

/// Returns the expiry column of each entry in the dump of `db`.
fn read_expiries(cli: &CliFixture, db: &str) -> Vec<Option<u128>> {
    let dump = cli.run_text(&format!("dump {db}"));
    let entries = dump.lines().filter(|line| !line.starts_with('#'));
    entries.map(|line| line.split('\t').nth(2).map(|millis| millis.parse().unwrap())).collect()
}

fn get_unix_millis() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis()
}

#[test]
fn ttl_options_set_expiry_and_dump_carries_it() {
    const HOUR_MILLIS: u128 = 3_600_000;
    let (cli, start) = (CliFixture::new(), get_unix_millis());
    cli.write_file("first", "a\n");
    cli.write_file("second", "c\n");
    cli.run_text("load db first --ttl 1h");
    cli.run_text("put db b value --ttl 2h");
    cli.run_text("load db second --default-ttl 3h");
    cli.run_text("put db d value --ttl never");
    let (expiries, end) = (read_expiries(&cli, "db"), get_unix_millis());
    for (hours, expiry) in (1..=3).zip(&expiries) {
        assert!((start..=end).contains(&(expiry.unwrap() - hours * HOUR_MILLIS)));
    }
    assert_eq!(expiries[3..], [None]);

    cli.write_file("dump", cli.run_text("dump db"));
    cli.run_text("load copy dump");
    assert_eq!(read_expiries(&cli, "copy"), expiries);
    for ttl in ["0s", "60", "soon"] {
        cli.assert_error(&format!("put db k v --ttl {ttl}"), &["--ttl", "such as"]);
    }
}

#[test]
fn expired_entry_of_dump_deletes_key() {
    let cli = CliFixture::new();
    cli.run_text("put db a old");
    cli.write_file("dump", "#tamis-dump 1\n61\t62\t1000\n62\t\n#end 2\n");
    cli.run_text("load db dump");
    assert_eq!(cli.run_text("scan db"), "b\n");
    cli.write_file("bad", "#tamis-dump 1\n61\t62\tlater\n#end 1\n");
    cli.assert_error("load db bad", &["line 2", "expiry", "later"]);
}

#[test]
fn value_file_round_trips_through_raw_get() {
    let cli = CliFixture::new();
    let value: Vec<u8> = (0..100_000u32).map(|index| (index % 251) as u8).collect();
    cli.write_file("value", &value);
    cli.run_text("put db file --value-file value");
    cli.run_text("put db stdin --value-file - < value");
    for key in ["file", "stdin"] {
        assert!(cli.run_with_status(0, &format!("get db {key} --raw")).stdout == value);
    }
    assert!(cli.run_with_status(1, "get db absent --raw").stdout.is_empty());
    assert_eq!(cli.run_text("scan db --keys-only --reverse"), "stdin\nfile\n");
    assert_eq!(cli.run_json("scan db --keys-only")["entries"][0].to_string(), r#"{"key":"file"}"#);
    cli.assert_error("put db k --value-file missing", &["cannot read missing"]);
    cli.assert_error("put db k v --value-file value", &["cannot be used with"]);
}

#[test]
fn values_benchmark_writes_less_with_blob_files() {
    let outcome = CliFixture::new().run_json("bench values --data 8MiB --value-sizes 16KiB");
    let [inline, separated] = ["inline", "separated"]
        .map(|name| to_f64(&outcome["rows"][0][name]["write_amplification"]));
    assert!(separated < 2.2 && inline > 2.9, "{outcome}");
}

#[test]
fn expiry_benchmark_inserts_only_in_write_periods() {
    let outcome = CliFixture::new().run_json("bench expiry --ttl 200ms --periods 2 --rate 20000");
    let rows = outcome["rows"].as_array().unwrap();
    let counts: Vec<_> = rows.iter().map(|row| to_f64(&row["inserted_keys"])).collect();
    assert!(counts[0] + counts[1] > 0.0 && counts[2..] == [0.0; 3], "{outcome}");
}
