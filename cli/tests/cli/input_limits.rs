//! Inputs that are larger than the address space of the process.

#![cfg(target_os = "linux")]

use std::io::Write;
use std::process::{Command, Output, Stdio};

use crate::CliFixture;

const ADDRESS_SPACE_KIB: usize = 2 << 20;
const INPUT_BYTES: usize = 3 << 30;

/// Runs `tamis ARGUMENTS` under `ulimit -v`. Standard input is `prefix`, and then `pattern` repeated
/// until `INPUT_BYTES` are written or the process exits.
fn run_with_memory_limit(cli: &CliFixture, arguments: &str, prefix: &str, pattern: &str) -> Output {
    let script = format!("ulimit -v {ADDRESS_SPACE_KIB} && exec \"$0\" {arguments}");
    let mut child = Command::new("sh")
        .args(["-c", &script, env!("CARGO_BIN_EXE_tamis")])
        .current_dir(cli.resolve_path(""))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let block = pattern.repeat((1 << 20) / pattern.len());
    let blocks = std::iter::repeat_n(block.as_str(), INPUT_BYTES / block.len());
    // A broken pipe is expected when the input is rejected.
    let _ =
        [prefix].into_iter().chain(blocks).try_for_each(|text| stdin.write_all(text.as_bytes()));
    drop(stdin);
    child.wait_with_output().unwrap()
}

fn assert_limit_error(output: &Output, expected: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{stderr}");
    assert!(stderr.contains(expected), "expected {expected:?} in {stderr}");
}

#[test]
fn oversized_rows_are_rejected_at_a_stated_limit() {
    let cli = CliFixture::new();
    let wide_row = ",".repeat(200_000_000) + "\n";
    let long_line = "x".repeat(1000) + "\n";
    for (prefix, pattern, expected) in [
        (wide_row.as_str(), "a,1\n", "limit of 1,000,000 columns"),
        ("a,\"", long_line.as_str(), "--max-row-size limit of 256.0 MiB"),
        ("a,\"", "x", "--max-row-size limit of 268,435,456 bytes"),
    ] {
        let output = run_with_memory_limit(&cli, "load db - --format csv", prefix, pattern);
        assert_limit_error(&output, expected);
    }
}

#[test]
fn advise_rejects_keys_above_the_memory_limit() {
    let cli = CliFixture::new();
    cli.write_file("absent", "a\nb\n");
    let output = run_with_memory_limit(&cli, "advise - absent", "", &("k".repeat(200) + "\n"));
    assert_limit_error(&output, "--max-key-memory limit of 512.0 MiB");
    cli.assert_error("advise absent absent --max-key-memory 50", &["line 2", "--max-key-memory"]);
}

#[test]
fn tune_samples_keys_above_the_memory_limit() {
    let cli = CliFixture::new();
    cli.run_text("put db key value");
    let key_line = "k".repeat(4095) + "\n";
    let output = run_with_memory_limit(&cli, "tune db - --json", "", &key_line);
    assert!(output.status.success(), "{output:?}");
    let summary: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let sample_bytes = summary["sample_keys"].as_u64().unwrap() * key_line.len() as u64;
    assert!((48 << 20..=128 << 20).contains(&sample_bytes), "{summary}");
}
