use std::io::Write;

use crate::CliFixture;

const KEYS: &str = " padded \nCafé\ncafé\n";
const ENTRIES: &str = "ada\tLovelace, Ada\nkurt\t\"Gödel\"\n";

/// What `scan` shows after loading `contents` from a file called `name`.
pub fn load_and_scan(name: &str, contents: impl AsRef<[u8]>, options: &str) -> String {
    let cli = CliFixture::new();
    cli.write_file(name, contents);
    cli.run_text(&format!("load db {name} {options}"));
    cli.run_text("scan db")
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The same text as editors and spreadsheets save it.
pub fn encode_variants(text: &str) -> Vec<Vec<u8>> {
    let with_bom = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        text.into(),
        text.trim_end_matches('\n').into(),
        text.replace('\n', "\r").into(),
        format!("\n\n{}", text.replace('\n', "\n\r\n")).into(),
        with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        with_bom.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        compress_gzip(with_bom.as_bytes()),
        with_bom.into(),
    ]
}

#[test]
fn encoding_and_line_terminators_do_not_affect_keys() {
    for variant in encode_variants(KEYS) {
        assert_eq!(load_and_scan("keys.txt", variant, ""), KEYS);
    }
    for variant in encode_variants("id,name\nada,\"Lovelace, Ada\"\n,\nkurt,\"\"\"Gödel\"\"\"\n") {
        assert_eq!(load_and_scan("people.CSV", variant, "--header"), ENTRIES);
    }
}

#[test]
fn columns_are_found_in_every_dialect() {
    let kurt = "\"\"\"Gödel\"\"\"";
    for (name, contents, options) in [
        ("t.csv", format!("id;name\nada;Lovelace, Ada\nkurt;{kurt}\n"), "--header"),
        ("t.csv", format!("sep=|\nada|Lovelace, Ada\nkurt|{kurt}\n"), ""),
        ("t.csv", format!("Key,Value\nada,\"Lovelace, Ada\",,\n  \nkurt,{kurt}\n"), ""),
        ("t.csv", format!("Title;\n\nVALUE ;key;\nLovelace, Ada;ada;\n{kurt};kurt;\n"), ""),
        ("t.tsv", format!("key,value\nada,\"Lovelace, Ada\"\nkurt,{kurt}\n"), ""),
        (
            "t.csv",
            format!("# Made on Monday, by hand\nid;name\nada;Lovelace, Ada\nkurt;{kurt}\n"),
            "--key-column id",
        ),
        ("t.tsv", format!("ada\tLovelace, Ada\nkurt\t{kurt}\n"), ""),
        ("t.txt", ENTRIES.into(), "--format tsv --no-quotes"),
        ("t.tsv", format!("Lovelace, Ada\tada\n{kurt}\tkurt\n"), "--key-column 2"),
        (
            "t.tsv",
            format!("Title\n\nn\tName \tID\n1\tLovelace, Ada\tada\n2\t{kurt}\tkurt\n"),
            "--skip-lines 1 --key-column id --value-column name",
        ),
    ] {
        assert_eq!(load_and_scan(name, &contents, options), ENTRIES, "{contents}");
    }
    assert_eq!(load_and_scan("t.csv", "a,\"1\r\n\n2\"\n", ""), "a\t1\r\n\n2\n");
    assert_eq!(load_and_scan("dump", "#tamis-dump 1 \n61\t \n \n#end 1 \n", ""), "a\n");
    assert_eq!(load_and_scan("t.csv", "a,1\nkey,value\n", ""), "a\t1\nkey\tvalue\n");
    assert_eq!(load_and_scan("t.csv", "Title\nurl\na;b\n", "--key-column url"), "a;b\n");
    assert_eq!(
        load_and_scan("t.csv", "id;n;x\na;1,5\nb;2,5\nc;3,5;x\n", "--header --keys-only"),
        "a\nb\nc\n"
    );
    assert_eq!(
        load_and_scan("t.csv", "By,me\nOn,Monday\n\nid,n\na,1\n", "--key-column id"),
        "a\t1\n"
    );
    assert_eq!(load_and_scan("t.csv", "a,1\nb,\0\n", ""), "a\t1\nb\t\0\n");
    assert_eq!(load_and_scan("keys", b"\xfd\xff\n\0", "--encoding utf-16le"), "\u{fffd}\n");
    assert_eq!(load_and_scan("t.csv", "a,1\nb,2\n", "--keys-only"), "a\nb\n");
    assert_eq!(
        load_and_scan("t.csv.gz", compress_gzip(b"key,value\n"), "--no-header"),
        "key\tvalue\n"
    );
    assert_eq!(load_and_scan("t.csv", b"caf\xe9,\x80\n", "--encoding windows-1252"), "café\t€\n");
}

#[test]
fn standard_input_takes_a_format_and_hex() {
    let cli = CliFixture::new();
    cli.write_file("rows", "00ff,0A\n0x0d,\n");
    cli.run_text("load db - --format csv --hex < rows");
    assert_eq!(cli.run_with_status(0, "scan db").stdout, b"\x00\xff\t\n\n\r\n");
    assert_eq!(cli.run_text("scan db --hex"), "00ff\t0a\n0d\n");
}

#[test]
fn anomalies_are_reported_in_notes() {
    let cli = CliFixture::new();
    cli.write_file("t.csv", b"id,name\ncaf\xe9 ,x\ncafe\xcc\x81,y\nTotal,2\n");
    let notes = cli.run_with_status(0, "load db t.csv").stderr;
    for substring in ["Line 1 is read as data", "Not UTF-8", "never trimmed", "NFD", "total"] {
        assert!(notes.contains(substring), "{notes}");
    }
    assert!(cli.run_with_status(0, "load db t.csv --header").stderr.contains("Line 1 is a header"));
    assert!(
        cli.run_with_status(0, "load db - < t.csv").stderr.contains("Each whole line is a key")
    );
}

#[test]
fn invalid_row_is_reported_with_its_line_number() {
    let long_key = format!("{},1", "k".repeat(65_536));
    for (row, cause) in [
        ("c", "expected 2 columns as in the first row, got 1"),
        ("c,1,2", "expected 2 columns as in the first row, got 3"),
        (",1", "is empty"),
        ("c,\"open", "never closed"),
        ("\"12\" pipe,1", "after its closing quote"),
        ("c,\"open\r\nd,\"2\"", "after its closing quote"),
        (&long_key, "at most 65535 bytes, got 65536"),
    ] {
        let cli = CliFixture::new();
        cli.write_file("t.csv", format!("a,1\r\n\r\nb,\"2\n2\"\r\n{row}\r\nz,9\r\n"));
        cli.assert_error("load db t.csv", &["t.csv, line 5:", cause, "Nothing was stored"]);
        assert!(!cli.resolve_path("db").exists());
    }
}

#[test]
fn ambiguous_and_malformed_files_are_rejected() {
    let cli = CliFixture::new();
    let truncated_gzip =
        compress_gzip(crate::generate_lines("key", 50_000).as_bytes())[..90_000].to_vec();
    for (name, contents, options, substring) in [
        ("t.csv", b"a;1,5\nb;2,5\n".to_vec(), "", "--delimiter"),
        ("t.csv", b"id,id\na,b\n".to_vec(), "--key-column id", "select one by number"),
        ("t.csv", b"id,name\n".to_vec(), "--key-column email", "\"id\", \"name\""),
        ("t.csv", b"Title,\n,\nid,name\n".to_vec(), "--header", "may be a title"),
        ("t.csv", b"Title\na;1\nb;2\n".to_vec(), "", "--skip-lines"),
        ("t.csv", b"a,1\nb,2\nid,name\nc,3\n".to_vec(), "--key-column id", "--skip-lines"),
        ("t.csv", b"caf\xe9,1\n".to_vec(), "--encoding utf-8", "not valid UTF-8"),
        ("rows", b"a\0,\0b\0\n\0".to_vec(), "--format csv", "--encoding utf-16le"),
        ("keys", b"\x2d\x4e\n\0".to_vec(), "", "--encoding utf-16le"),
        ("t.csv", b"a,b\n".to_vec(), "--key-column 0", "in 1..=2, got 0"),
        ("keys", b"a,b\n".to_vec(), "--key-column 1", "--format csv"),
        ("keys", b"k\0e\0y\0\n\0".to_vec(), "", "--encoding utf-16le"),
        ("keys", b"00\nabc\n".to_vec(), "--hex", "line 2: \"abc\" is not hexadecimal"),
        ("keys", vec![b'k'; 1 << 20], "", "65,535"),
        ("keys.gz", truncated_gzip, "", "keys.gz, line"),
        ("dump", b"#tamis-dump 1\n61\t\n".to_vec(), "", "truncated dump"),
        ("dump", b"#tamis-dump 1\n61\t\n#end 2\n".to_vec(), "", "entry count mismatch"),
        ("dump", b"#tamis-dump 2\n".to_vec(), "", "unsupported dump version"),
    ] {
        cli.write_file(name, contents);
        cli.assert_error(&format!("load db {name} {options}"), &[substring]);
        assert!(!cli.resolve_path("db").exists());
    }
    cli.assert_error("load new missing.txt", &["cannot read missing.txt"]);
    assert!(!cli.resolve_path("new").exists());
}

#[test]
fn late_error_in_a_large_input_stores_nothing() {
    let cli = CliFixture::new();
    let rows = crate::generate_lines("key", 100_000).replace('\n', ",value\n");
    cli.write_file("good.csv", &rows);
    cli.write_file("bad.csv", rows + "one,too,many\n");
    cli.run_text("put db old 1");
    let files_before = crate::store::read_store_files(&cli, "db");
    for source in ["bad.csv", "- --format csv < bad.csv"] {
        cli.assert_error(&format!("load db --bits-per-key 3 {source}"), &["line 100001"]);
        assert!(files_before == crate::store::read_store_files(&cli, "db"), "the store changed");
    }
    cli.run_text("load db - --format csv < good.csv");
    let scanned = cli.run_text("scan db --prefix key");
    assert_eq!(scanned.lines().filter(|line| line.ends_with("\tvalue")).count(), 100_000);
}

#[test]
fn locked_store_fails_before_standard_input_is_read() {
    let cli = CliFixture::new();
    let _writer = tamis::Db::open(cli.resolve_path("db"), tamis::Options::default()).unwrap();
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"a\nb\n").unwrap();
    drop(writer);
    let output =
        cli.build_command("load db -").stdin(reader.try_clone().unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr).unwrap().contains("locked"));
    assert_eq!(std::io::read_to_string(reader).unwrap(), "a\nb\n");
}

#[test]
fn malformed_utf16_is_rejected_with_its_line_number() {
    let cli = CliFixture::new();
    for valid_line_count in [0, 1, 40_000] {
        let text = format!("\u{feff}{}x", crate::generate_lines("key", valid_line_count));
        for tail in [&[0x00, 0xd8, b'\n', 0][..], &[0x01, 0xdc], b"y"] {
            let mut bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            bytes.extend(tail);
            cli.write_file("keys", bytes);
            let location = format!("line {}: not valid UTF-16LE", valid_line_count + 1);
            cli.assert_error("load db keys", &[&location]);
        }
    }
}

#[test]
fn byte_order_marks_of_concatenated_files_are_removed() {
    let list = "\u{feff}a\r\nb\r\n\u{feff}c\r\n";
    assert_eq!(load_and_scan("keys", list, ""), "a\nb\nc\n");
    let utf16: Vec<u8> = list.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load_and_scan("keys", utf16, ""), "a\nb\nc\n");
    let table = "\u{feff}id,n\na,1\n\u{feff}id,n\nb,2\n\u{feff}\"c\",3\n";
    assert_eq!(load_and_scan("t.csv", table, "--header"), "a\t1\nb\t2\nc\t3\n");
    let cli = CliFixture::new();
    cli.write_file("keys", "\u{feff}a\u{feff}b\n");
    assert!(cli.run_with_status(0, "load db keys").stderr.contains("byte-order mark inside"));
}

#[test]
fn binary_files_are_rejected_by_type() {
    let cli = CliFixture::new();
    let sst = [b"\0\x09\x01key".as_slice(), &0x88e2_41b7_85f4_cff7_u64.to_le_bytes()].concat();
    for (name, contents, expected) in [
        ("keys.zip", b"PK\x03\x04\x14\0\0\0".as_slice(), ["zip archive", "unzip -p FILE |"]),
        ("keys.xlsx", b"PK\x03\x04\x14\0\0\0", ["workbook", "CSV"]),
        ("keys.csv", b"\x28\xb5\x2f\xfd\x04\x58\x11", ["zstd", "zstd -dc FILE |"]),
        ("keys", b"\xfd7zXZ\0\0\x04", ["xz", "xz -dc FILE |"]),
        ("keys", b"BZh91AY&SY\xc1\xc0\x80", ["bzip2", "bzip2 -dc FILE |"]),
        ("000012.sst", b"\0\x09\x01key", ["SST file", "dump --hex |"]),
        ("table", &sst, ["SST file", "dump --hex |"]),
    ] {
        cli.write_file(name, contents);
        cli.assert_error(&format!("load db {name}"), &expected);
    }
    cli.assert_error("load db - < keys", &["bzip2"]);
    assert_eq!(load_and_scan("keys", "BZh9\n", ""), "BZh9\n");
}

#[test]
fn hex_scan_output_with_empty_values_round_trips() {
    for entries in ["61\n62\t00ff\n63\n", "61\t22\n62\n"] {
        let cli = CliFixture::new();
        cli.write_file("entries", entries);
        cli.run_text("load db - --hex --format tsv < entries");
        assert_eq!(cli.run_text("scan db --hex"), entries);
        let lookup = cli.run_json("lookup db entries --hex --format tsv");
        assert_eq!(lookup["found"], entries.lines().count());
    }
}

#[test]
fn lossy_scan_round_trip_names_dump() {
    let cli = CliFixture::new();
    cli.run_text("put db greeting \"hello\"");
    let scan = cli.run_with_status(0, "scan db");
    assert!(scan.stderr.contains("tamis dump"), "{scan:?}");
    cli.write_file("q.tsv", scan.stdout);
    let notes = cli.run_with_status(0, "load unquoted q.tsv").stderr;
    assert!(notes.contains("tamis dump") && notes.contains("--no-quotes"), "{notes}");
    cli.run_text("load copy q.tsv --no-quotes");
    assert_eq!(cli.run_text("dump copy"), cli.run_text("dump db"));
    cli.write_file("q.tsv", "a\t1\nb\n");
    cli.assert_error("load short q.tsv", &["line 2", "tamis dump"]);
}
