//! The command-line options that control how a file is parsed.

use std::path::Path;

use clap::builder::NonEmptyStringValueParser;
use encoding_rs::Encoding;

use crate::settings::parse_size;

/// The layout of an input file.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// One key on each line, with no detection of comments
    Lines,
    /// Columns separated by commas or semicolons
    Csv,
    /// Columns separated by tabs
    Tsv,
    /// A hosts file: an IP address, then host names, which become the keys
    Hosts,
    /// The output of `tamis dump`
    Dump,
    /// The output of RocksDB's `ldb dump` or `ldb scan`
    Ldb,
    /// The output of LMDB's `mdb_dump`
    Mdb,
}

impl Format {
    /// Whether the format has columns.
    pub fn is_table(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv)
    }

    /// Whether the format is the export of a store.
    pub fn is_dump(self) -> bool {
        matches!(self, Self::Dump | Self::Ldb | Self::Mdb)
    }
}

/// The separator of a table's columns.
#[derive(Clone, Copy, PartialEq)]
pub enum Delimiter {
    Byte(u8),
    /// Any run of spaces and tabs. Fields are not quoted.
    Whitespace,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputArgs {
    /// The file format [default: detected from the extension and the contents]
    #[arg(long)]
    pub format: Option<Format>,
    /// The column of keys, by name or by number from 1 [default: 1]
    #[arg(long, value_name = "COLUMN")]
    pub key_column: Option<String>,
    /// Skip the first row. Implied by a column name, or by columns named `key` and `value`
    #[arg(long)]
    pub header: bool,
    /// Always read the first row as data
    #[arg(long, conflicts_with = "header")]
    pub no_header: bool,
    /// Skip this many lines first, such as a title above the table
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub skip_lines: u64,
    /// Skip lines that start with PREFIX [default: #, //, ! or ;, if the file starts with such comments]
    #[arg(long, value_name = "PREFIX", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub comment: Option<String>,
    /// Read lines that look like comments as data
    #[arg(long, conflicts_with = "comment")]
    pub no_comments: bool,
    /// The character between columns, or `tab`, or `whitespace` for any run of spaces and tabs
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub delimiter: Option<Delimiter>,
    /// Treat quotes in CSV and TSV as ordinary characters
    #[arg(long)]
    pub no_quotes: bool,
    /// Decode keys and values from hexadecimal
    #[arg(long)]
    pub hex: bool,
    /// Decode only the keys from hexadecimal
    #[arg(long, conflicts_with = "hex")]
    pub hex_keys: bool,
    /// Convert from this encoding, such as windows-1252, to UTF-8
    #[arg(long, value_parser = parse_encoding)]
    pub encoding: Option<&'static Encoding>,
    /// Reject a longer table row, so that an unclosed quote cannot exhaust memory
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "256MiB")]
    pub max_row_size: u64,
}

impl InputArgs {
    /// The format that the options or the extension of `path` select, if any.
    pub fn get_requested_format(&self, path: &Path) -> Option<Format> {
        let name = path.to_string_lossy().to_lowercase();
        let by_extension = match name.trim_end_matches(".gz").rsplit_once('.') {
            Some((_, "csv")) => Some(Format::Csv),
            Some((_, "tsv" | "tab")) => Some(Format::Tsv),
            _ => None,
        };
        self.format.or(by_extension).or(self.delimiter.map(|_| Format::Csv))
    }

    /// Whether keys are written in hexadecimal.
    pub fn has_hex_keys(&self) -> bool {
        self.hex || self.hex_keys
    }
}

fn parse_delimiter(text: &str) -> Result<Delimiter, &'static str> {
    match text.as_bytes() {
        b"whitespace" => Ok(Delimiter::Whitespace),
        b"tab" | b"\\t" => Ok(Delimiter::Byte(b'\t')),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(Delimiter::Byte(byte)),
        _ => Err("expected one ASCII character other than a quote, `tab` or `whitespace`"),
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected an encoding label such as windows-1252, shift_jis or utf-16le")
}
