//! Chooses the format of a file, and rejects a file whose format is ambiguous.

use std::path::Path;

use anyhow::{Result, ensure};
use tamis::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

use super::{LineReader, ParseOptions, get_parser, hosts};
use crate::display::quote_bytes;
use crate::input::{Format, InputArgs, RequiredFields, comments};
use crate::progress::print_note;

/// Detection inspects at most this many lines.
const SAMPLE_LINE_COUNT: usize = 250;
/// A dump writes at most three characters for each byte of an entry.
const MAX_DUMP_LINE_BYTES: u64 = 3 * (MAX_KEY_BYTES + MAX_VALUE_BYTES) as u64;
/// The formats that are identified by their contents, in order of precedence.
const DETECTED_FORMATS: [Format; 4] = [Format::Dump, Format::Mdb, Format::Ldb, Format::Hosts];

/// Determines the format of `lines`, and consumes `--skip-lines` and the leading comments.
pub fn detect_format<'a>(
    lines: &mut LineReader,
    path: &Path,
    args: &'a InputArgs,
    fields: RequiredFields<'a>,
) -> Result<ParseOptions<'a>> {
    let requested = args.get_requested_format(path);
    reject_nul_bytes(lines, requested)?;
    lines.set_line_limit(args.max_row_size, "the --max-row-size limit");
    lines.skip_lines(args.skip_lines)?;
    if matches!(fields, RequiredFields::Ranges { .. }) {
        // Ranges are always a table. Another requested format is that of the file of keys.
        comments::skip_leading_comments(lines, args, true)?;
        let format = requested.filter(|format| format.is_table()).unwrap_or_else(|| {
            let has_tab = sample_data_lines(lines).iter().any(|line| line.contains(&b'\t'));
            if has_tab { Format::Tsv } else { Format::Csv }
        });
        return Ok(ParseOptions { format, args, fields });
    }
    // A dump's first line can resemble a comment, so dumps are matched before comments are skipped.
    let mut format = match requested {
        None => find_format(lines, Format::is_dump),
        Some(_) => args.format.or_else(|| find_format(lines, |f| f == Format::Dump)).or(requested),
    };
    if !format.is_some_and(Format::is_dump) || args.comment.is_some() {
        comments::skip_leading_comments(lines, args, format.is_some_and(Format::is_table))?;
        format = format.or_else(|| find_format(lines, |_| true));
    }
    let has_column_option = args.key_column.is_some()
        || matches!(fields, RequiredFields::Entries { value_column: Some(_) });
    ensure!(
        !has_column_option || format.is_some_and(Format::is_table),
        "--key-column and --value-column require a table; pass --format csv, --format tsv or \
         --delimiter"
    );
    match format {
        None => check_ambiguity(lines)?,
        Some(format) if format.is_dump() => {
            lines.set_line_limit(MAX_DUMP_LINE_BYTES, "the entry size limit");
        }
        Some(_) => {}
    }
    Ok(ParseOptions { format: format.unwrap_or(Format::Lines), args, fields })
}

fn find_format(lines: &mut LineReader, is_candidate: fn(Format) -> bool) -> Option<Format> {
    let sample = sample_data_lines(lines);
    let sample = to_slices(&sample);
    DETECTED_FORMATS
        .into_iter()
        .find(|&format| is_candidate(format) && get_parser(format).matches_sample(&sample))
}

/// Copies the next lines that are neither blank nor comments, without consuming them.
pub fn sample_data_lines(lines: &mut LineReader) -> Vec<Vec<u8>> {
    let mut sample: Vec<_> = lines.peek_lines().take(SAMPLE_LINE_COUNT).map(Vec::from).collect();
    sample.retain(|line| !lines.comments.is_comment(line));
    sample
}

pub fn to_slices(lines: &[Vec<u8>]) -> Vec<&[u8]> {
    lines.iter().map(Vec::as_slice).collect()
}

fn reject_nul_bytes(lines: &mut LineReader, requested: Option<Format>) -> Result<()> {
    let checked_bytes = match requested {
        None => lines.peek_bytes(),
        Some(Format::Lines) => &[],
        Some(_) => lines.peek_lines().next().unwrap_or_default(),
    };
    ensure!(
        !checked_bytes.contains(&0),
        "expected text, got a NUL byte. For UTF-16 without a byte-order mark, pass --encoding \
         utf-16le; if the keys contain NUL bytes, pass --format lines"
    );
    Ok(())
}

/// For a file that matches no format: fails if every sampled key has a separator, and prints
/// a note if it may have another format.
fn check_ambiguity(lines: &mut LineReader) -> Result<()> {
    let sample = sample_data_lines(lines);
    let prefix = lines.comments.prefix.as_deref().unwrap_or_default();
    let sample: Vec<&[u8]> = (sample.iter())
        .map(|line| comments::strip_trailing_comment(line, prefix).unwrap_or(line))
        .collect();
    let Some(&first_line) = sample.first() else { return Ok(()) };
    let has_tab = |line: &&[u8]| line.contains(&b'\t');
    let is_mapping = hosts::parse_mapping(first_line).is_some();
    ensure!(
        !sample.iter().all(has_tab),
        "ambiguous format: every line has a tab, as in {}. Pass --format tsv to read columns, or \
         --format lines to read whole lines as keys{}",
        quote_bytes(first_line),
        if is_mapping { ", or --format hosts to read host names" } else { "" }
    );
    let has_scan_separator = |line: &&[u8]| memchr::memmem::find(line, b" : ").is_some();
    ensure!(
        !sample.iter().all(has_scan_separator),
        "ambiguous format: every line has \" : \", as in {}. Pass --format ldb to read the output \
         of `ldb scan`, or --format lines to read whole lines as keys",
        quote_bytes(first_line)
    );
    let (example, hint) = if let Some(line) = sample.iter().copied().find(has_tab) {
        (line, "For columns, pass --format tsv. To copy a store exactly, use `tamis dump`")
    } else if first_line.iter().any(|byte| b",;".contains(byte)) {
        (first_line, "For columns, pass --format csv")
    } else if has_scan_separator(&first_line) {
        (first_line, "For the output of `ldb scan`, pass --format ldb")
    } else if sample.iter().all(|line| line.trim_ascii().contains(&b' ')) {
        (first_line, "For columns, pass --delimiter whitespace")
    } else {
        return Ok(());
    };
    print_note(&format!("Each whole line is a key, such as {}. {hint}.", quote_bytes(example)));
    Ok(())
}
