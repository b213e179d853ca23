use crate::{CliFixture, to_f64};

#[test]
fn monkey_wastes_what_theory_predicts() {
    let outcome = CliFixture::new().run_json("bench monkey --runs 2000,8000,32000 --seeds 1,2");
    let policies = outcome["policies"].as_array().unwrap();
    assert_eq!(policies.len(), 4);
    for policy in policies {
        assert_eq!(
            (&policy["absent_queries"], &policy["false_negatives"]),
            (&100_000.into(), &0.into())
        );
        assert!((52_400.0..=52_500.0).contains(&to_f64(&policy["filter_bytes"])));
        let (wasted, expected) =
            (to_f64(&policy["probes_wasted"]), 1e5 * to_f64(&policy["predicted"]));
        // Headers and whole planes or hash counts cost real filters a little.
        assert!((0.9..1.5).contains(&(wasted / expected)), "{policy}");
    }
}

#[test]
fn monkey_writes_html_and_validates_arguments() {
    let cli = CliFixture::new();
    cli.assert_html_report("bench monkey --runs 0,10,1000 --absent-keys 100 --bits-per-key 0");
    cli.assert_error("bench monkey --runs 0", &["needs keys"]);
    cli.assert_error("bench monkey --runs 99000000000", &["50 million"]);
}

#[test]
fn the_demo_counts_the_same_lookups_in_every_store() {
    let cli = CliFixture::new();
    let demo = cli.run_json("demo --keys 50000");
    let stores = demo["stores"].as_array().unwrap();
    let get_uniform_metric =
        |store: usize, field: &str| to_f64(&stores[store]["replays"][0][field]);
    for (index, store) in stores.iter().enumerate() {
        assert_eq!(store["runs"].as_array().unwrap().len(), 4);
        assert!(get_uniform_metric(index, "filter_bytes") <= 62_500.0);
        let arrivals = |store| {
            get_uniform_metric(store, "probes_avoided") + get_uniform_metric(store, "probes_wasted")
        };
        assert_eq!(arrivals(index), arrivals(0));
    }
    assert!(5.0 * get_uniform_metric(3, "probes_wasted") < get_uniform_metric(0, "probes_wasted"));
    cli.assert_html_report("demo --keys 10000");
    cli.assert_error("demo --keys 10", &["10,000"]);
}

#[test]
fn accuracy_follows_theory_and_writes_html_and_validates_arguments() {
    let cli = CliFixture::new();
    let outcome = cli.run_json("bench accuracy --keys 20000 --absent-keys 50000");
    assert!(to_f64(&outcome["space"][0]["overheads"][0]["mean"]) < 0.1);
    let rates = outcome["rates"].as_array().unwrap();
    assert_eq!(rates.len(), 30);
    for rate in rates {
        let expected = to_f64(&rate["predicted"]) * to_f64(&rate["absent_queries"]);
        let error = (to_f64(&rate["false_positives"]) - expected).abs();
        assert!(error < 3.0 + 4.0 * expected.sqrt() + 0.05 * expected, "{rate}");
        assert_eq!(rate["false_negatives"], 0);
    }
    cli.assert_html_report("bench accuracy --keys 1 --absent-keys 1");
    cli.assert_error("bench accuracy --keys 0", &["from 1 to 100 million"]);
}
