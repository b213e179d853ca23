use std::fmt::Write;

use crate::{CliFixture, to_f64};

/// Stores every multiple of 1,000 below 2 million, as 8 digits.
fn create_fixture() -> CliFixture {
    let cli = CliFixture::new();
    cli.write_file(
        "keys",
        (0..2_000).map(|index| format!("{:08}\n", 1_000 * index)).collect::<String>(),
    );
    cli
}

/// One range for each of 400 keys, from `offset` to `offset + 20` after it.
fn format_ranges(header: &str, delimiter: &str, offset: u32) -> String {
    (0..400).fold(header.to_owned(), |mut text, index| {
        let start = 3_000 * index + offset;
        writeln!(text, "{start:08}{delimiter}{:08}", start + 20).unwrap();
        text
    })
}

#[test]
fn a_range_filter_pays_for_empty_ranges_only() {
    let cli = create_fixture();
    cli.write_file("mixed.csv", format_ranges("", ",", 300) + &format_ranges("", ",", 990));
    let advice = &cli.run_json("advise keys --ranges mixed.csv --bits-per-key 14")["ranges"];
    assert!(advice["verdict"].as_str().unwrap().starts_with("pays"), "{advice}");
    assert_eq!((&advice["ranges_given"], &advice["ranges_empty"]), (&800.into(), &400.into()));
    for size in advice["sizes"].as_array().unwrap() {
        assert_eq!((&size["false_negatives"], &size["empty_queries"]), (&0.into(), &200.into()));
        assert!(to_f64(&size["bytes"]) <= to_f64(&size["allowed_bytes"]));
    }
    assert!(to_f64(&advice["sizes"][2]["false_positive_rate"]) < 0.02, "{advice}");
    cli.assert_html_report("advise keys --ranges mixed.csv");

    assert!(
        cli.run_text("advise keys --ranges mixed.csv --bits-per-key 0").contains("does not pay")
    );
    cli.write_file("occupied.csv", format_ranges("", ",", 990));
    assert!(
        cli.run_text("advise keys --ranges occupied.csv").contains("only 0 of 400 contain no key")
    );
}

#[test]
fn ranges_are_read_from_any_table() {
    let cli = create_fixture();
    let reordered: String = (0..400)
        .map(|index| format!("x,{:08},{:08}\n", 3_000 * index + 320, 3_000 * index + 300))
        .collect();
    for (text, options) in [
        (format_ranges("from,to\n", ",", 300), ""),
        (format_ranges("# scans of one day\nStart;End\n", ";", 300), ""),
        (format_ranges("", "\t", 300), "--format lines"),
        (format_ranges("", " ", 300), "--delimiter whitespace"),
        (format!("id,end,start\n{reordered}"), ""),
        (format!("id,b,a\n{reordered}"), "--from-column a --to-column b"),
    ] {
        cli.write_file("scans", &text);
        let advice =
            &cli.run_json(format!("advise keys --ranges scans {options}").trim_end())["ranges"];
        assert_eq!(
            (&advice["ranges_given"], &advice["ranges_empty"]),
            (&400.into(), &400.into()),
            "{text}"
        );
    }
    cli.write_file("hex-keys", "0a\n0c\n");
    cli.write_file("hex", "0a,0b\n0b,0c\n0b,\n0d,\n");
    assert_eq!(
        cli.run_json("advise hex-keys --ranges hex --hex-keys")["ranges"]["ranges_empty"],
        2
    );
}

#[test]
fn prefixes_and_absent_keys_are_measured_in_one_run() {
    let cli = create_fixture();
    cli.write_file(
        "prefixes",
        (0..1_000).map(|number| format!("{number:06}\n")).collect::<String>(),
    );
    cli.write_file("absent", "flour\n");
    let advice = cli.run_json("advise keys absent --prefixes prefixes");
    assert_eq!(
        (&advice["recommended"], &advice["ranges"]["ranges_empty"]),
        (&"ribbon".into(), &900.into())
    );
}

#[test]
fn invalid_ranges_are_rejected_with_their_line() {
    let cli = create_fixture();
    cli.write_file("reversed", "a,b\nd,c\n");
    cli.write_file("none", "");
    cli.assert_error("advise keys --ranges reversed", &["line 2", "must be below"]);
    cli.assert_error("advise keys --ranges keys", &["got 1 column", "--prefixes"]);
    cli.assert_error("advise keys --ranges none", &["no ranges"]);
    cli.assert_error("advise - --ranges -", &["only one"]);
    cli.assert_error("advise keys", &["ABSENT_FILE"]);
}
