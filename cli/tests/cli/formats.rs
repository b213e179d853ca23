//! Comments, hosts files, and the dumps of other stores.

use crate::CliFixture;
use crate::input::{encode_variants, load_and_scan};

const HOSTS: &str = "\
# Title: a blocklist
127.0.0.1  localhost
::1\tlocalhost ip6-loopback
fe80::1%lo0 link.test
0.0.0.0 0.0.0.0

  0.0.0.0 a.test\tb.test # two hosts
#0.0.0.0 disabled.test
0.0.0.0 c.test#comment
bare.test
";
const HOST_NAMES: &str =
    "0.0.0.0\na.test\nb.test\nbare.test\nc.test\nip6-loopback\nlink.test\nlocalhost\n";
const FEED: &str = "\
#########
# Digests, updated daily
# seen,digest,label
#
2031-05-01,c0ffee,worm
# withdrawn, see notes
2031-05-02,decade,\"two
# lines\"
# total: 2
";
const MDB_HEADER: &str = "VERSION=3\nformat=bytevalue\ntype=btree\nmapsize=1048576\nHEADER=END\n";

/// Asserts that `load` rejects `contents` with all of `substrings`, and creates no store.
fn assert_rejected(contents: &str, options: &str, substrings: &[&str]) {
    let cli = CliFixture::new();
    cli.write_file("input", contents);
    cli.assert_error(&format!("load db input {options}"), substrings);
    assert!(!cli.resolve_path("db").exists());
}

#[test]
fn hosts_file_loads_its_host_names() {
    for variant in encode_variants(HOSTS) {
        assert_eq!(load_and_scan("list.txt", variant, ""), HOST_NAMES);
    }
    let (_, uncommented) = HOSTS.split_once('\n').unwrap();
    let long_preamble = "# One of many license lines\n".repeat(10_000);
    for preamble in ["", "#tag\n", &long_preamble] {
        assert_eq!(load_and_scan("list.txt", format!("{preamble}{uncommented}"), ""), HOST_NAMES);
    }
    assert_eq!(load_and_scan("list.txt", "192.0.2.7\tnas.test nas\n", ""), "nas\nnas.test\n");
    assert_eq!(load_and_scan("list.txt", "192.0.2.7 nas\n", "--format hosts"), "nas\n");
    assert_eq!(load_and_scan("list.txt", "0.0.0.0\u{a0}a.test\u{a0}# b\n", ""), "a.test\n");
    assert_rejected(&format!("{HOSTS}0.0.0.0 \x1b[0m\n"), "", &["line 11", "control character"]);
    assert_rejected(&format!("{HOSTS}not a mapping\n"), "", &["line 11", "expected an IP address"]);
}

#[test]
fn lines_that_resemble_another_format_stay_keys() {
    for keys in [
        "0.0.0.0\n127.0.0.1\n",
        "127.0.0.1 - - [GET]\n",
        "192.0.2.7 scanner\n",
        "0 apples\n",
        "a : b\nplain\n",
        "VERSION=3\n",
        "#rust\n#tag\nplain\n",
        "!important\nplain\n",
        "//cdn.test/a.js\nplain\n",
    ] {
        assert_eq!(load_and_scan("keys", keys, ""), keys);
    }
    assert_eq!(load_and_scan("keys", "0.0.0.0 a.test\n", "--format lines"), "0.0.0.0 a.test\n");
    assert_eq!(load_and_scan("t.csv", "#,name\n1,ada\n", "--key-column name"), "ada\t1\n");
}

#[test]
fn leading_comment_enables_comment_skipping() {
    for prefix in ["#", "//", ";"] {
        let list = format!(
            "\n{prefix} Suffixes\n\na.test\n{prefix}old.test\nb.test {prefix} new\nc{prefix}d\n"
        );
        let cli = CliFixture::new();
        cli.write_file("list", &list);
        assert!(cli.run_with_status(0, "load db list").stderr.contains("Skipped 3 comments"));
        assert_eq!(cli.run_text("scan db"), format!("a.test\nb.test\nc{prefix}d\n"));
        assert_eq!(load_and_scan("list", &list, "--no-comments").lines().count(), 5);
    }
    assert_eq!(load_and_scan("list", "a\n#tag\n# b\n", ""), "# b\n#tag\na\n");
    assert_eq!(load_and_scan("list", "a ; note\n;b\n#c\n", "--comment ;"), "#c\na\n");
}

#[test]
fn sorted_list_with_leading_punctuation_keeps_every_key() {
    for keys in [
        "!\n!!!\n!qaz2wsx\n#1mom\nme ! you\npassword\n",
        "!!!!\npassword\n",
        "!\n! love you\n!!!a\n!qaz2wsx\npassword\n",
        "#\n##\n###1\n#1mom\nme # you\n",
        "#1 mom\n#1dad\n#1mom\npassword\n",
    ] {
        for options in ["", "--format lines"] {
            assert_eq!(load_and_scan("keys", keys, options), keys);
        }
    }
    for comments in ["#\n# Title\n#\n", "#=====\n#Title: my list\n", "# Title\n#old\n#older\n"] {
        assert_eq!(load_and_scan("keys", format!("{comments}a\n"), ""), "a\n");
    }
    assert_eq!(load_and_scan("keys", "!\n! Title\nme ! you\n!old\n", ""), "me ! you\n");
}

#[test]
fn explicit_lines_format_detects_no_comments() {
    let keys = "# Title\na # b\n";
    assert_eq!(load_and_scan("keys", keys, "--format lines"), keys);
    assert_eq!(load_and_scan("keys", keys, "--format lines --comment #"), "a\n");
}

#[test]
fn semicolon_starts_comments_in_a_list_but_not_in_a_table() {
    let cli = CliFixture::new();
    cli.write_file("drop", "; DROP List\n; Expires: Monday\n192.0.2.0/24 ; SBL1\n");
    let notes = cli.run_with_status(0, "load db drop").stderr;
    assert!(notes.contains("Skipped 3 comments") && !notes.contains("csv"), "{notes}");
    assert_eq!(cli.run_text("scan db"), "192.0.2.0/24\n");
    assert_eq!(load_and_scan("t.csv", "; a;1\n;b;2\n", "--key-column 3 --keys-only"), "1\n2\n");
}

#[test]
fn keys_that_resemble_comments_or_mappings_are_counted_in_a_note() {
    let late_mapping = crate::generate_lines("host.test", 300) + "0.0.0.0 a.test\n";
    for (contents, key_count, expected_note) in [
        ("# Title\nbad.test #added 2024\n", 1, "# after whitespace: 1 row"),
        ("[Adblock Plus 2.0]\n! Title: x\na\n#section\n// x\n; y\n", 6, "! or ;: 4 rows"),
        (&late_mapping, 301, "host names: 1 row"),
    ] {
        let cli = CliFixture::new();
        cli.write_file("keys", contents);
        let notes = cli.run_with_status(0, "load db keys").stderr;
        assert!(notes.contains(expected_note), "{notes}");
        assert_eq!(cli.run_text("scan db").lines().count(), key_count);
    }
    assert!(load_and_scan("keys", late_mapping, "--format hosts").starts_with("a.test\nhost"));
}

#[test]
fn commented_feed_takes_column_names_from_a_comment() {
    for variant in encode_variants(FEED) {
        let keys = load_and_scan("feed.csv", variant, "--key-column digest --keys-only");
        assert_eq!(keys, "c0ffee\ndecade\n");
    }
    let entries = load_and_scan("feed.csv", FEED, "--key-column 2 --value-column label");
    assert_eq!(entries, "c0ffee\tworm\ndecade\ttwo\n# lines\n");
    assert_eq!(load_and_scan("feed.csv", FEED, "--keys-only"), "2031-05-01\n2031-05-02\n");
}

#[test]
fn header_option_skips_no_data_after_a_commented_header() {
    assert_eq!(load_and_scan("t.csv", "# id,n\na,1\n", "--header"), "a\t1\n");
    assert_eq!(load_and_scan("t.csv", "# Monday, by me\nid,n\na,1\n", "--header"), "a\t1\n");
    assert_eq!(load_and_scan("list", "# domain\na\n", "--header"), "a\n");
    assert_eq!(load_and_scan("list", "# domain \na\n", "--header"), "a\n");
    assert_eq!(load_and_scan("list", "# exported 2024\ndomain\na\n", "--header"), "a\n");
    assert_eq!(load_and_scan("list", "# one\n# two\ndomain\na\n", "--header"), "a\n");
}

#[test]
fn tab_in_every_line_is_ambiguous() {
    let scores = "# Scores\n198.51.100.1\t3\n198.51.100.2\t8\n";
    assert_rejected(scores, "", &["--format tsv", "--format lines"]);
    assert_rejected("198.51.100.1\tFR\n", "", &["--format tsv", "--format hosts"]);
    let cli = CliFixture::new();
    cli.write_file("scores", scores);
    cli.run_text("load table scores --format tsv");
    assert_eq!(cli.run_text("get table 198.51.100.2"), "8\n");
    cli.run_text("load list scores --format lines --comment #");
    assert_eq!(cli.run_json("scan list")["entries"][0]["key"], "198.51.100.1\t3");
}

#[test]
fn whitespace_delimiter_splits_at_runs() {
    let table = "# Counts\n   12 \"a\"  # note\n3\t \tb \n";
    let entries = load_and_scan("counts", table, "--delimiter whitespace --key-column 2");
    assert_eq!(entries, "\"a\"\t12\nb\t3\n");
}

#[test]
fn hex_keys_leaves_values_as_text() {
    let entries = load_and_scan("counts", "4142:10\r\n43:7\r\n", "--delimiter : --hex-keys");
    assert_eq!(entries, "AB\t10\nC\t7\n");
}

#[test]
fn ldb_output_loads_in_every_variant() {
    for (contents, options) in [
        ("0x61 ==> 0x4A4B\n0x62 ==> 0x\nKeys in range: 2\n", ""),
        ("0x61 : 0x4A4B\n0x62 : 0x\n", ""),
        ("0x61 ==> JK\n0x62 ==> \n", ""),
        ("a ==> 0x4A4B\nb ==> 0x\n", ""),
        ("a ==> JK\nb ==>\nKeys in range: 2\n", ""),
        ("a : JK\nb : \n", "--format ldb"),
        ("0x61 : JK\n0x62 : \n", "--format ldb"),
    ] {
        assert_eq!(load_and_scan("dump", contents, options), "a\tJK\nb\n", "{contents}");
    }
    assert_eq!(load_and_scan("dump", "# a ==> 1\n0xab ==> 2\n", ""), "# a\t1\n0xab\t2\n");
    assert_eq!(load_and_scan("dump", "Keys in range: 0\n", ""), "");
    assert_rejected("a : JK\nb : \n", "", &["--format ldb", "--format lines"]);
    assert_rejected("0x12AB : alice\n", "", &["--format ldb", "--format lines"]);
    assert_eq!(load_and_scan("keys", "0x12AB : alice\n", "--format lines"), "0x12AB : alice\n");
    assert_rejected("a ==> 1\nKeys in range: 2\n", "", &["expected 2, got 1"]);
    assert_rejected("a ==> b ==> c\n", "", &["ambiguous", "--hex"]);
    assert_rejected("a ==> first\nsecond\nb ==> 2\n", "", &["line 2", "--hex"]);
    assert_rejected("0x61 ==> 0x31\n0x6Z ==> 0x32\n", "", &["line 2", "0x6Z"]);
}

#[test]
fn mdb_output_loads_in_every_variant() {
    let hex_dump = format!("{MDB_HEADER} 61\n 5c20c3a9\n 62\n \nDATA=END\n");
    assert_eq!(load_and_scan("dump", &hex_dump, ""), "a\t\\ é\nb\n");
    let print_header = MDB_HEADER.replace("bytevalue", "print");
    let print_dump = format!("{print_header} a\n \\\\ \\c3\\a9\n b\n \nDATA=END\n");
    assert_eq!(load_and_scan("dump", print_dump, ""), "a\t\\ é\nb\n");
    assert_rejected(&format!("{print_header} a\n C:\\x\nDATA=END\n"), "", &["without -p"]);
    assert_rejected(hex_dump.trim_suffix("DATA=END\n"), "", &["truncated"]);
    assert_rejected(&hex_dump.replace(" \n", ""), "", &["line 9", "DATA=END"]);
    let dupsort_dump = format!("{MDB_HEADER} 61\n 31\n 61\n 32\nDATA=END\n");
    assert_rejected(&dupsort_dump, "", &["several values", "--keys-only"]);
    assert_eq!(load_and_scan("dump", dupsort_dump, "--keys-only"), "a\n");
}

#[test]
fn mdb_sub_databases_become_keyspaces() {
    let format_section = |name_line: &str, value: &str| {
        let header = MDB_HEADER.replace("type=", &format!("{name_line}type="));
        format!("{header} 6b\n {value}\nDATA=END\n")
    };
    let sections = [("database=users\n", "31"), ("database=posts\n", "32"), ("", "33")];
    let cli = CliFixture::new();
    cli.write_file("dump", sections.map(|(line, value)| format_section(line, value)).concat());
    cli.run_text("load db - < dump");
    for (keyspace, expected) in [("users", "k\t1\n"), ("posts", "k\t2\n"), ("default", "k\t3\n")] {
        assert_eq!(cli.run_text(&format!("scan db --keyspace {keyspace}")), expected);
    }
}

#[test]
fn lookup_tune_and_advise_parse_like_load() {
    let cli = CliFixture::new();
    cli.write_file("names", HOST_NAMES);
    cli.write_file("hosts", HOSTS);
    cli.write_file("absent", "! Misses\nx.test\ny.test\n! End\n");
    cli.run_text("load db names");
    let lookup = cli.run_json("lookup db hosts");
    assert_eq!((&lookup["lookups"], &lookup["found"]), (&9.into(), &9.into()));
    assert_eq!(cli.run_json("tune db absent")["sample_keys"], 2);
    let advice = cli.run_json("advise hosts absent");
    assert_eq!((&advice["keys"], &advice["absent_given"]), (&8.into(), &2.into()));
}
