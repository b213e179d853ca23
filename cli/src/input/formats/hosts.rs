//! A hosts file, as in hosts(5): an IP address, then host names. Each name becomes a key.
//!
//! ```text
//! 127.0.0.1    localhost
//! fe80::1%lo0  localhost
//! 0.0.0.0      ads.example track.example  # a comment
//! ```

use std::net::IpAddr;
use std::str::SplitWhitespace;

use anyhow::{Context, Result, ensure};

use super::{LineReader, ParseOptions, Parser, RecordSink};
use crate::display::quote_bytes;
use crate::progress::print_note;

/// The parser of `--format hosts`.
pub struct HostsParser;

impl Parser for HostsParser {
    /// At least half of the lines must be mappings. A table of addresses and labels has the same
    /// shape, so one line must also have a loopback or unspecified address, or every line a
    /// qualified name.
    fn matches_sample(&self, sample: &[&[u8]]) -> bool {
        let line_count = sample.iter().filter(|line| !line.trim_ascii().starts_with(b"#")).count();
        let mappings: Vec<_> = sample.iter().filter_map(|line| parse_mapping(line)).collect();
        let is_local = |address: &IpAddr| address.is_loopback() || address.is_unspecified();
        !mappings.is_empty()
            && 2 * mappings.len() >= line_count
            && (mappings.iter().any(|(address, _)| is_local(address))
                || mappings.iter().all(|(_, has_qualified_name)| *has_qualified_name))
    }

    fn parse(&self, lines: &mut LineReader, _: &ParseOptions, sink: &mut RecordSink) -> Result<()> {
        print_note("Reading a hosts file: each host name is a key.");
        sink.set_hex_decoding(false, false);
        let mut comment_count = 0;
        while let Some(line) = lines.read_data_line()? {
            comment_count += u64::from(line.text.contains(&b'#'));
            parse_line(line.text, sink)
                .with_context(|| format!("invalid hosts line {}", quote_bytes(line.text)))?;
        }
        lines.comments.skipped_count += comment_count;
        Ok(())
    }
}

fn parse_line(line: &[u8], sink: &mut RecordSink) -> Result<()> {
    let mut fields = split_fields(line).context("expected UTF-8; pass --encoding")?.peekable();
    let Some(first) = fields.next() else { return Ok(()) };
    // Blocklists that are merged from several sources have some names with no address.
    if fields.peek().is_none() && is_qualified_name(first) {
        return sink.emit_entry(first.as_bytes(), &[]);
    }
    ensure!(
        parse_address(first).is_some(),
        "expected an IP address and host names; if this is not a hosts file, pass --format lines"
    );
    fields.try_for_each(|name| {
        ensure!(!name.contains(char::is_control), "a host name contains a control character");
        sink.emit_entry(name.as_bytes(), &[])
    })
}

/// If `line` is an address and host names, returns the address and whether a name has a domain.
pub fn parse_mapping(line: &[u8]) -> Option<(IpAddr, bool)> {
    let mut names = split_fields(line)?;
    let address_field = names.next()?;
    let address = parse_address(address_field)?;
    let has_qualified_name = names.clone().any(is_qualified_name);
    // `0 apples` is more likely a count than a mapping.
    let has_name = has_qualified_name || (address_field != "0" && names.clone().next().is_some());
    let is_name = |name| is_host_name(name) || name == "0.0.0.0";
    (has_name && names.all(is_name)).then_some((address, has_qualified_name))
}

/// The whitespace-separated fields before any `#`, or `None` if they are not UTF-8.
fn split_fields(line: &[u8]) -> Option<SplitWhitespace<'_>> {
    let end = memchr::memchr(b'#', line).unwrap_or(line.len());
    Some(str::from_utf8(&line[..end]).ok()?.split_whitespace())
}

/// Accepts an IPv6 zone such as `%lo0`, and `0`, the short form of `0.0.0.0` in some blocklists.
fn parse_address(field: &str) -> Option<IpAddr> {
    match field {
        "0" => Some(IpAddr::from([0; 4])),
        _ => field.split_once('%').map_or(field, |(address, _)| address).parse().ok(),
    }
}

fn is_host_name(field: &str) -> bool {
    field.contains(char::is_alphabetic)
        && field.chars().all(|character| character.is_alphanumeric() || ".-_*".contains(character))
}

fn is_qualified_name(field: &str) -> bool {
    is_host_name(field) && field.contains('.')
}
