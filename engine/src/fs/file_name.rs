//! The names of a store's files.

use std::fmt;

/// No store gets this far, and counting on from here cannot overflow.
pub(crate) const MAX_FILE_NUMBER: u64 = 1 << 60;

/// A file of a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileName {
    Lock,
    Manifest,
    Weights,
    /// Allocated space with no contents.
    Reserve,
    /// Exists in a new store until the salvage into it has ended.
    Unfinished,
    /// An empty file: the manifest has at least this many durable edits.
    CommitMarker(u64),
    Log(u64),
    Table(u64),
    Blob(u64),
    Filter(u64),
    RangeFilter(u64),
    /// Written by format 1 only. A writable opening deletes it.
    PrefixFilter(u64),
    RangeTombstones(u64),
    /// An empty file that overrides the recency stored in a table, for salvage.
    RecencyMarker {
        table_number: u64,
        recency: u64,
    },
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lock => f.write_str("LOCK"),
            Self::Manifest => f.write_str("MANIFEST"),
            Self::Weights => f.write_str("WEIGHTS"),
            Self::Reserve => f.write_str("RESERVE"),
            Self::Unfinished => f.write_str("UNFINISHED"),
            Self::CommitMarker(edit_count) => write!(f, "{edit_count:08}.commit"),
            Self::Log(number) => write!(f, "{number:08}.log"),
            Self::Table(number) => write!(f, "{number:08}.table"),
            Self::Blob(number) => write!(f, "{number:08}.blob"),
            Self::Filter(number) => write!(f, "{number:08}.filter"),
            Self::RangeFilter(number) => write!(f, "{number:08}.range"),
            Self::PrefixFilter(number) => write!(f, "{number:08}.prefix"),
            Self::RangeTombstones(number) => write!(f, "{number:08}.deletes"),
            Self::RecencyMarker { table_number, recency } => {
                write!(f, "{table_number:08}-{recency:08}.recency")
            }
        }
    }
}

impl FileName {
    /// `None` unless `text` is exactly the name of a store's file.
    pub fn parse(text: &str) -> Option<Self> {
        let parse_number = |digits: &str| digits.parse().ok().filter(|n| *n <= MAX_FILE_NUMBER);
        let name = match text.split_once('.') {
            Some((stem, "commit")) => Self::CommitMarker(parse_number(stem)?),
            Some((stem, "log")) => Self::Log(parse_number(stem)?),
            Some((stem, "table")) => Self::Table(parse_number(stem)?),
            Some((stem, "blob")) => Self::Blob(parse_number(stem)?),
            Some((stem, "filter")) => Self::Filter(parse_number(stem)?),
            Some((stem, "range")) => Self::RangeFilter(parse_number(stem)?),
            Some((stem, "prefix")) => Self::PrefixFilter(parse_number(stem)?),
            Some((stem, "deletes")) => Self::RangeTombstones(parse_number(stem)?),
            Some((stem, "recency")) => {
                let (table_number, recency) = stem.split_once('-')?;
                let (table_number, recency) = (parse_number(table_number)?, parse_number(recency)?);
                Self::RecencyMarker { table_number, recency }
            }
            _ => [Self::Lock, Self::Manifest, Self::Weights, Self::Reserve, Self::Unfinished]
                .into_iter()
                .find(|name| name.to_string() == text)?,
        };
        (name.to_string() == text).then_some(name)
    }

    /// The number of the log, table or blob file that the file belongs to.
    pub fn number(self) -> Option<u64> {
        match self {
            Self::Log(n) | Self::Table(n) | Self::Filter(n) | Self::PrefixFilter(n) => Some(n),
            Self::Blob(number) | Self::RangeFilter(number) => Some(number),
            Self::RangeTombstones(number) => Some(number),
            Self::RecencyMarker { table_number, .. } => Some(table_number),
            Self::Lock | Self::Manifest | Self::Weights | Self::Reserve | Self::Unfinished => None,
            Self::CommitMarker(_) => None,
        }
    }
}
