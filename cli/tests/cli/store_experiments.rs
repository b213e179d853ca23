//! The experiments on stores, at a small scale.

use crate::{CliFixture, generate_lines, to_f64};

#[test]
fn resizing_changes_no_table_and_heap_usage_matches_the_budget() {
    let outcome = CliFixture::new().run_json("bench resize --keys 200000");
    assert_eq!(outcome["speed"]["tables_unchanged"], true);
    for stress_result in outcome["strains"].as_array().unwrap() {
        let [bytes, freed, tables] =
            ["filter_bytes", "heap_bytes_freed", "tables"].map(|name| to_f64(&stress_result[name]));
        assert_eq!(stress_result["breaches"], 0);
        assert!(
            bytes > 20_000.0 && (freed - bytes).abs() < 0.05 * bytes + 2048.0 * tables,
            "{stress_result}"
        );
    }
}

#[test]
fn a_repeated_false_positive_wastes_one_probe() {
    let cli = CliFixture::new();
    cli.write_file("trace.txt", generate_lines("id", 500).repeat(3));
    let outcome = cli.run_json("bench repeats --keys 400000 --bits-per-key 7 --trace trace.txt");
    let wasted = |store: &str| to_f64(&outcome["false_positives"][store]["probes_wasted"]);
    assert!(wasted("monkey") >= 100_000.0 && wasted("adaptive") < 1000.0, "{outcome}");
    assert_eq!(outcome["trace"]["adaptive"]["found"], outcome["trace"]["monkey"]["found"]);
}

#[test]
fn fixed_prefix_length_lets_scans_skip_tables() {
    let outcome = CliFixture::new().run_json("bench scans --keys 100000");
    let (off, fixed) = (&outcome["rows"][0], &outcome["rows"][1]);
    let searched = |row: &serde_json::Value| to_f64(&row["late"]["tables_searched"]);
    assert_eq!((&fixed["runs"], &fixed["late"]["entries_found"]), (&4.into(), &0.into()));
    assert!(searched(off) > 50.0 * searched(fixed), "{outcome}");
    assert!(to_f64(&fixed["prefix_bits_per_key"]) < 1.0);
}

#[test]
fn store_experiments_write_html_and_validate_arguments() {
    let cli = CliFixture::new();
    for name in
        ["skew", "cpu", "counting", "keyspaces", "scans", "ranges", "split", "tiered", "resize"]
    {
        cli.assert_html_report(&format!("bench {name} --keys 10000"));
        cli.assert_error(&format!("bench {name} --keys 9"), &["10,000"]);
    }
}

#[test]
fn scaling_reports_each_measurement_at_the_requested_sizes() {
    let cli = CliFixture::new();
    let outcome = cli.run_json(
        "bench scaling --tables 20,60 --flushes 4 --keyspaces 3 --ingest-size 1MB --long-keys 2000",
    );
    for (cost, expected_count) in [
        (&outcome["tables"][0], 20.0),
        (&outcome["tables"][1], 60.0),
        (&outcome["keyspaces_shared"][0], 3.0),
        (&outcome["keyspaces_separate"][0], 3.0),
    ] {
        assert!((to_f64(&cost["count"]) / expected_count - 1.0).abs() < 0.11, "{cost}");
        assert!(to_f64(&cost["cpu_seconds"]) > 0.0, "{cost}");
        assert!(to_f64(&cost["max_put_seconds"]) > 0.0, "{cost}");
    }
    assert!(to_f64(&outcome["ingest_writes"]["write_amplification"]) >= 1.0, "{outcome}");
    assert!(to_f64(&outcome["ingest_heap"]["table_bytes"]) < 2000.0 * 1024.0 / 10.0, "{outcome}");
    assert!(to_f64(&outcome["ingest_heap"]["peak_heap_bytes"]) > 0.0, "{outcome}");

    cli.assert_html_report("bench scaling --only tables --tables 2 --flushes 1");
    cli.assert_error("bench scaling --flushes 0", &["flush_count", "got 0"]);
}

#[test]
fn range_delete_experiment_returns_the_space_of_the_deleted_keys() {
    let outcome = CliFixture::new().run_json("bench range-deletes --keys 50000");
    let [before, after] =
        ["disk_bytes_before", "disk_bytes_after"].map(|name| to_f64(&outcome[name]));
    assert!(after < before / 3.0, "{outcome}");
}

#[test]
fn overwrite_experiment_reports_the_live_and_the_peak_size() {
    let cli = CliFixture::new();
    let outcome = &cli.run_json("bench overwrites --keys 10000 --rounds 2")["styles"][0];
    assert_eq!(outcome["live_bytes"], 1_160_000);
    assert!(to_f64(&outcome["peak_disk_bytes"]) > 1_160_000.0, "{outcome}");
    cli.assert_error("bench space --keys 0", &["--keys"]);
}
