//! The parser interface. Each format has its own module.

mod detect;
pub mod dump;
pub mod dump_settings;
pub mod hosts;
mod ldb;
mod list;
mod mdb;
mod table;

use anyhow::Result;

use super::lines::LineReader;
use super::sink::RecordSink;
use super::{Format, InputArgs, RequiredFields};
pub use detect::detect_format;

/// One file format.
pub trait Parser {
    /// Whether `sample`, the first data lines of a file, identifies this format.
    fn matches_sample(&self, _sample: &[&[u8]]) -> bool {
        false
    }

    /// Emits every record of `lines` to `sink`. After an error, `lines.line_number` locates it.
    fn parse(
        &self,
        lines: &mut LineReader,
        options: &ParseOptions,
        sink: &mut RecordSink,
    ) -> Result<()>;
}

/// The configuration of a parser.
pub struct ParseOptions<'a> {
    pub format: Format,
    pub args: &'a InputArgs,
    pub fields: RequiredFields<'a>,
}

/// The parser of `format`.
pub fn get_parser(format: Format) -> &'static dyn Parser {
    match format {
        Format::Lines => &list::ListParser,
        Format::Csv | Format::Tsv => &table::TableParser,
        Format::Hosts => &hosts::HostsParser,
        Format::Dump => &dump::DumpParser,
        Format::Ldb => &ldb::LdbParser,
        Format::Mdb => &mdb::MdbParser,
    }
}
