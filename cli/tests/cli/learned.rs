use serde_json::Value;

use crate::{CliFixture, to_f64};

fn format_lines(numbers: impl Iterator<Item = u64>) -> String {
    numbers.map(|number| format!("{number:08}\n")).collect()
}

fn find_filter<'a>(filters: &'a Value, kind: &str) -> &'a Value {
    filters.as_array().unwrap().iter().find(|filter| filter["kind"] == kind).unwrap()
}

#[test]
fn advise_recommends_a_model_for_clusters_and_excludes_stored_keys() {
    let cli = CliFixture::new();
    let stored = |number: &u64| (number / 5000).is_multiple_of(4);
    cli.write_file("keys", format_lines((0..80_000).filter(stored)));
    cli.write_file("absent", format_lines((0..80_000).chain([5000])));
    let advice = cli.run_json("advise keys absent --bits-per-key 4");
    assert_eq!(advice["recommended"], "partitioned");
    assert!(to_f64(&advice["break_even_probe_nanos"]) > 0.0);
    assert!(advice["recommendation"].as_str().unwrap().contains("pays once a wasted probe costs"));
    assert_eq!((&advice["absent_stored"], &advice["absent_repeated"]), (&20_000.into(), &1.into()));
    for filter in advice["filters"].as_array().unwrap() {
        assert_eq!(filter["false_negatives"], 0);
        assert_eq!(filter["absent_queries"], 30_000);
        assert!(to_f64(&filter["model_bytes"]) < to_f64(&filter["bytes"]));
        assert!(to_f64(&filter["bytes"]) <= 10_000.0);
    }
    let passed = |kind| to_f64(&find_filter(&advice["filters"], kind)["false_positives"]);
    assert!(passed("ribbon") > 1500.0 && 60.0 * passed("partitioned") < passed("ribbon"));
    cli.assert_html_report("advise keys absent");
}

#[test]
fn advise_recommends_no_model_for_lookalikes_or_few_keys() {
    let cli = CliFixture::new();
    let scattered = |number: u64| number * 48_271 % 99_999_989 * 16_807 % 99_999_989;
    cli.write_file("keys", format_lines((0..10_000).map(scattered)));
    cli.write_file("absent", format_lines((10_000..20_000).map(scattered)));
    cli.write_file("one", "flour\n");
    cli.write_file("none", "");
    let advice = cli.run_json("advise keys absent");
    assert!(advice["recommended"] == "ribbon" && advice["break_even_probe_nanos"].is_null());
    assert!(cli.run_text("advise keys - < one").contains("too few absent keys"));
    cli.assert_html_report("advise one absent --bits-per-key 0");
    cli.assert_error("advise none absent", &["no keys"]);
    cli.assert_error("advise keys keys", &["are stored keys"]);
    cli.assert_error("advise - -", &["only one"]);
}

#[test]
fn bench_learned_ranks_filters_and_degrades_with_lookalikes() {
    let outcome = CliFixture::new().run_json("bench learned --seeds 4 --absent-keys 8000");
    let rate =
        |case: &Value, kind| to_f64(&find_filter(&case["filters"], kind)["false_positive_rate"]);
    assert!((0.035..0.045).contains(&rate(&outcome, "bloom")));
    assert!(rate(&outcome, "learned") > rate(&outcome, "bloom"));
    assert!(rate(&outcome, "sandwich") < rate(&outcome, "bloom"));
    let sweeps = outcome["sweeps"].as_array().unwrap();
    let lookalikes = sweeps.iter().find(|sweep| sweep["variable"] == "lookalikes").unwrap();
    let max_lookalikes = lookalikes["points"].as_array().unwrap().last().unwrap();
    for kind in ["learned", "sandwich"] {
        assert!(rate(max_lookalikes, kind) > 1.5 * rate(&outcome, kind));
    }
}

#[test]
fn bench_learned_writes_html_and_validates_arguments() {
    let cli = CliFixture::new();
    cli.assert_html_report("bench learned --keys 100 --seeds 1 --absent-keys 100 --stages ribbon");
    cli.assert_error("bench learned --lookalikes 2", &["from 0 to 1"]);
}

#[test]
fn word_experiments_write_html_and_validate_arguments() {
    let cli = CliFixture::new();
    cli.write_file("keys", format_lines((0..12_000).map(|number| 2 * number)));
    cli.write_file("absent", format_lines((0..12_000).map(|number| 2 * number + 1)));
    let drift = "bench drift keys absent --copies 2 --lookups-per-second 1000000";
    assert_eq!(cli.run_json(drift)["adaptive"]["false_negatives"], 0);
    cli.assert_html_report(drift);
    cli.assert_html_report("bench tuned keys absent");
    cli.assert_error("bench tuned keys keys", &["distinct absent keys"]);
    cli.assert_error("bench drift keys absent --copies 27", &["1 to 26"]);
}
