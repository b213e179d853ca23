use crate::{CliFixture, to_f64};

const FOUR_RUNS: &str = "plan --runs 2000,8000,32000,128000 --bits-per-key 10 --filter bloom";

fn plan_bits_per_key(line: &str) -> Vec<String> {
    let plan = CliFixture::new().run_json(line);
    let runs = plan["runs"].as_array().unwrap();
    let bytes: f64 = runs.iter().map(|run| to_f64(&run["bytes"])).sum();
    assert_eq!(bytes, to_f64(&plan["budget_bytes"]));
    runs.iter().map(|run| format!("{:.2}", to_f64(&run["bits_per_key"]))).collect()
}

#[test]
fn the_table_is_aligned_and_has_units() {
    let expected = "\
212,500 bytes in total
  run     keys  weight    bytes  bits/key  false positives
  1      2,000    1.00    4,435     17.74          0.0199%
  2      8,000    1.00   14,854     14.85          0.0795%
  3     32,000    1.00   47,875     11.97           0.318%
  4    128,000    1.00  145,336      9.08            1.27%

Expect 16.90 wasted probes per 1,000 absent lookups (uniform: 32.77).
";
    assert_eq!(CliFixture::new().run_text(FOUR_RUNS), expected);
}

#[test]
fn weights_change_the_allocation() {
    let bits = plan_bits_per_key(&format!("{FOUR_RUNS} --weights 1,1,1,0.01"));
    assert_eq!(bits, ["24.96", "22.07", "19.19", "6.72"]);
    assert_eq!(plan_bits_per_key(&format!("{FOUR_RUNS} --allocation uniform")), ["10.00"; 4]);
    assert_eq!(plan_bits_per_key("plan --runs 1024,1024 --filter-budget 1KiB"), ["4.00"; 2]);
}

#[test]
fn invalid_numbers_are_rejected() {
    let cli = CliFixture::new();
    cli.assert_error("plan --runs 1,2 --weights 1", &["--weights", "expected 2, got 1"]);
    cli.assert_error("plan --runs 1,2 --weights -1,1", &["weight", "-1"]);
    cli.assert_error("plan --runs 1 --bits-per-key nan", &["--bits-per-key"]);
    cli.assert_error("plan --runs 1 --filter-budget lots", &["64KiB"]);
    cli.assert_error("plan --runs 2,000", &["thousands separators"]);
}

#[test]
fn plan_writes_html() {
    CliFixture::new().assert_html_report(FOUR_RUNS);
}
