//! Splits lines into the fields of a table's rows.
//!
//! `csv_core` accepts any quoting, so one stray quote could consume the rest of a file. Here a
//! field that opens with a quote must close with one, and double those within.

use anyhow::{Result, ensure};
use csv_core::ReadFieldResult;

use crate::display::{format_count, format_size};
use crate::input::InputArgs;
use crate::input::args::Delimiter;
use crate::input::comments::strip_trailing_comment;
use crate::input::lines::LineReader;

/// Bounds the memory of `field_offsets`. Spreadsheets have at most 16,384 columns.
const MAX_COLUMN_COUNT: usize = 1_000_000;
const QUOTE_HINT: &str = "if quotes are part of the data, pass --no-quotes";

/// Reads rows, and holds the fields of the current one.
pub struct RowReader {
    /// `None` splits at whitespace.
    csv_parser: Option<csv_core::Reader>,
    is_quoting_enabled: bool,
    max_row_bytes: u64,
    bytes: Vec<u8>,
    /// Field `i` is `bytes[field_offsets[i]..field_offsets[i + 1]]`.
    field_offsets: Vec<usize>,
    /// The line on which the row starts, or 0 if no line of it was read.
    pub line_number: u64,
    /// Whether a byte-order mark preceded the row.
    pub had_bom: bool,
    /// The number of quoted fields in all rows so far.
    pub quoted_field_count: u64,
    /// The number of comments removed from the ends of whitespace-separated rows.
    pub trailing_comment_count: u64,
}

impl RowReader {
    /// Creates a reader with the quoting and row size limit of `args`.
    pub fn new(delimiter: Delimiter, args: &InputArgs) -> Self {
        let csv_parser = match delimiter {
            Delimiter::Byte(byte) => Some(
                csv_core::ReaderBuilder::new().delimiter(byte).quoting(!args.no_quotes).build(),
            ),
            Delimiter::Whitespace => None,
        };
        Self {
            csv_parser,
            is_quoting_enabled: !args.no_quotes,
            max_row_bytes: args.max_row_size,
            bytes: Vec::new(),
            field_offsets: vec![0],
            line_number: 0,
            had_bom: false,
            quoted_field_count: 0,
            trailing_comment_count: 0,
        }
    }

    /// The number of fields in the current row.
    pub fn len(&self) -> usize {
        self.field_offsets.len() - 1
    }

    /// The field at `index`, which must be below `len`.
    pub fn field(&self, index: usize) -> &[u8] {
        &self.bytes[self.field_offsets[index]..self.field_offsets[index + 1]]
    }

    /// The fields of the current row.
    pub fn fields(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.field(index))
    }

    /// Whether all fields from `index` on are empty.
    pub fn is_empty_from(&self, index: usize) -> bool {
        self.field_offsets.get(index).is_none_or(|start| Some(start) == self.field_offsets.last())
    }

    /// Reads the next row that has a non-empty field. Returns `false` at the end of the file.
    pub fn read_row(&mut self, lines: &mut LineReader) -> Result<bool> {
        loop {
            self.field_offsets.truncate(1);
            self.line_number = 0;
            let has_row = match self.csv_parser {
                Some(_) => self.read_delimited_row(lines)?,
                None => self.read_whitespace_row(lines)?,
            };
            if !has_row || !self.is_empty_from(0) {
                return Ok(has_row);
            }
        }
    }

    fn read_whitespace_row(&mut self, lines: &mut LineReader) -> Result<bool> {
        // The line borrows `lines`, so the prefix is copied first, into the reused buffer.
        self.bytes.clear();
        self.bytes.extend(lines.comments.prefix.iter().flatten());
        let Some(line) = lines.read_data_line()? else { return Ok(false) };
        (self.line_number, self.had_bom) = (line.number, line.had_bom);
        let stripped = strip_trailing_comment(line.text, &self.bytes);
        self.trailing_comment_count += u64::from(stripped.is_some());
        self.bytes.clear();
        for field in stripped.unwrap_or(line.text).split(u8::is_ascii_whitespace) {
            if !field.is_empty() {
                self.bytes.extend_from_slice(field);
                push_field_offset(&mut self.field_offsets, self.bytes.len())?;
            }
        }
        Ok(true)
    }

    fn read_delimited_row(&mut self, lines: &mut LineReader) -> Result<bool> {
        let Some(parser) = &mut self.csv_parser else { return Ok(false) };
        let Some(line) = lines.read_data_line()? else { return Ok(false) };
        (self.line_number, self.had_bom) = (line.number, line.had_bom);
        let mut input = line.terminated_text;
        let (mut row_bytes, mut field_bytes_read, mut is_quoted) = (0, 0, false);
        loop {
            let required_bytes = row_bytes + input.len();
            if required_bytes > self.bytes.len() {
                self.bytes.try_reserve(required_bytes - self.bytes.len())?;
                self.bytes.resize(required_bytes, 0);
            }
            while !input.is_empty() {
                if field_bytes_read == 0 {
                    is_quoted = self.is_quoting_enabled && input[0] == b'"';
                }
                let (result, bytes_read, bytes_written) =
                    parser.read_field(input, &mut self.bytes[row_bytes..]);
                let consumed;
                (consumed, input) = input.split_at(bytes_read);
                row_bytes += bytes_written;
                field_bytes_read += bytes_read;
                let ReadFieldResult::Field { record_end } = result else { continue };
                let column_number = self.field_offsets.len();
                if is_quoted {
                    let field = &self.bytes[self.field_offsets[column_number - 1]..row_bytes];
                    ensure!(
                        is_well_quoted(field, consumed, field_bytes_read),
                        "column {column_number} has text after its closing quote; {QUOTE_HINT}"
                    );
                    self.quoted_field_count += 1;
                }
                push_field_offset(&mut self.field_offsets, row_bytes)?;
                if record_end {
                    return Ok(true);
                }
                field_bytes_read = 0;
            }
            ensure!(
                row_bytes as u64 <= self.max_row_bytes,
                "a quote is not closed within the --max-row-size limit of {}; {QUOTE_HINT}",
                format_size(self.max_row_bytes)
            );
            // Inside a quoted field, empty lines and comment prefixes are data.
            input = lines.read_raw_line()?.map_or(&[], |line| line.terminated_text);
            ensure!(!input.is_empty(), "a quote is never closed; {QUOTE_HINT}");
        }
    }
}

fn push_field_offset(field_offsets: &mut Vec<usize>, offset: usize) -> Result<()> {
    ensure!(
        field_offsets.len() <= MAX_COLUMN_COUNT,
        "row exceeds the limit of {} columns",
        format_count(MAX_COLUMN_COUNT as u64)
    );
    field_offsets.push(offset);
    Ok(())
}

/// `raw_tail` is the end of the field in the file, with the delimiter or terminator after it.
/// `raw_length` is the length of the whole field in the file, with that byte.
fn is_well_quoted(field: &[u8], raw_tail: &[u8], raw_length: usize) -> bool {
    let inner_quote_count = memchr::memchr_iter(b'"', field).count();
    matches!(raw_tail, [.., b'"', _]) && raw_length == field.len() + inner_quote_count + 3
}
