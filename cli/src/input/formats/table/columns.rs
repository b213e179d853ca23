//! Resolves which columns of a table hold the keys and the values.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};

use super::rows::RowReader;
use super::{LineReader, ParseOptions};
use crate::display::{format_quantity, quote_bytes};
use crate::input::args::Delimiter;
use crate::input::comments::is_prose;
use crate::input::{Format, InputArgs, RequiredFields};

/// A row with both names of a pair is a header, even without `--header`.
const ENTRY_COLUMN_NAMES: &[[&str; 2]] = &[["key", "value"]];
const RANGE_COLUMN_NAMES: &[[&str; 2]] = &[["from", "to"], ["start", "end"], ["lower", "upper"]];
/// Bounds the list of column names in an error message.
const MAX_LISTED_COLUMNS: usize = 50;

/// The values of `--key-column` and `--value-column`: names, or numbers from 1.
pub struct ColumnSelection<'a> {
    key: Option<&'a str>,
    value: Option<&'a str>,
    requires_values: bool,
    is_range_table: bool,
    is_hex_tsv: bool,
    args: &'a InputArgs,
}

impl<'a> ColumnSelection<'a> {
    /// Fails if the options contradict each other.
    pub fn new(&ParseOptions { format, args, fields }: &ParseOptions<'a>) -> Result<Self> {
        let (key, value) = match fields {
            RequiredFields::Entries { value_column } => (args.key_column.as_deref(), value_column),
            RequiredFields::Keys => (args.key_column.as_deref(), None),
            RequiredFields::Ranges { from_column, to_column } => (from_column, to_column),
        };
        let is_range_table = matches!(fields, RequiredFields::Ranges { .. });
        let selection = Self {
            key,
            value,
            is_range_table,
            requires_values: fields != RequiredFields::Keys,
            is_hex_tsv: format == Format::Tsv && args.hex && !is_range_table,
            args,
        };
        if let Some(name) = selection.names().next() {
            ensure!(!args.no_header, "--no-header requires column numbers, got the name {name:?}");
        }
        Ok(selection)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.key.into_iter().chain(self.value).filter(|column| column.parse::<usize>().is_err())
    }

    /// Whether any column is selected by name.
    pub fn is_by_name(&self) -> bool {
        self.names().next().is_some()
    }

    /// Whether the names in `row` identify it as the header.
    pub fn is_header(&self, row: &RowReader) -> bool {
        match self.is_by_name() {
            true => self.names().all(|name| has_column(row, name)),
            false => !self.args.no_header && self.find_default_names(row).is_some(),
        }
    }

    fn find_default_names(&self, row: &RowReader) -> Option<[&'static str; 2]> {
        let pairs = if self.is_range_table { RANGE_COLUMN_NAMES } else { ENTRY_COLUMN_NAMES };
        pairs.iter().copied().find(|names| names.iter().all(|name| has_column(row, name)))
    }

    /// Finds a header such as `# date,sha1,reason` in the `comments` above `first_row`.
    pub fn find_commented_header(
        &self,
        comments: &VecDeque<Vec<u8>>,
        delimiter: Delimiter,
        first_row: &RowReader,
    ) -> Option<RowReader> {
        if self.is_header(first_row) {
            return None;
        }
        comments.iter().rev().enumerate().find_map(|(index, comment)| {
            let mut row = RowReader::new(delimiter, self.args);
            row.read_row(&mut LineReader::new(comment.as_slice())).ok()?;
            // Under `--header`, the last comment qualifies unless it is prose.
            let is_prose = match row.len() {
                1 => is_prose(comment),
                _ => row.fields().any(|field| field.starts_with(b" ")),
            };
            let is_implied = self.args.header && !self.is_by_name() && index == 0 && !is_prose;
            (row.len() == first_row.len() && (is_implied || self.is_header(&row))).then_some(row)
        })
    }

    /// Converts the selection to indexes, given the header or the first data row.
    pub fn resolve_columns(&self, first_row: &RowReader) -> Result<Columns> {
        let is_header = self.is_header(first_row);
        ensure!(
            is_header || !self.args.header || first_row.len() == 1 || !first_row.is_empty_from(1),
            "only the first column has text, so this row may be a title and not the header; \
             select the columns by name, or replace --header with --skip-lines for all the lines \
             above the data"
        );
        ensure!(
            !self.is_range_table || first_row.len() >= 2,
            "expected a lower and an upper bound in each row, got 1 column; pass --delimiter for another \
             separator, or --prefixes for a list of prefixes"
        );
        let selected = match [self.key, self.value] {
            [None, None] if is_header => {
                self.find_default_names(first_row).map_or([None; 2], |names| names.map(Some))
            }
            selected => selected,
        };
        // `tamis scan --hex` omits the tab before an empty value.
        let is_value_optional = self.is_hex_tsv && selected == [None, None] && first_row.len() <= 2;
        let column_count = if is_value_optional { 2 } else { first_row.len() };
        let [key_index, value_index] =
            selected.map(|column| column.map(|column| find_column(first_row, column)).transpose());
        let (key_index, value_index) = (key_index?, value_index?);
        let key_index =
            key_index.unwrap_or(usize::from(value_index == Some(0) && column_count > 1));
        let first_other_index = (0..column_count).find(|&index| index != key_index);
        let value_index = value_index.or(first_other_index).filter(|_| self.requires_values);
        let last_required_index = value_index.filter(|_| !is_value_optional).unwrap_or(0);
        Ok(Columns {
            key_index,
            value_index,
            min_column_count: key_index.max(last_required_index) + 1,
            column_count,
            has_header: self.args.header || is_header,
        })
    }
}

/// The resolved columns of a table.
pub struct Columns {
    key_index: usize,
    value_index: Option<usize>,
    min_column_count: usize,
    pub column_count: usize,
    pub has_header: bool,
}

impl Columns {
    /// Describes the columns, with their fields in `first_row` as examples.
    pub fn describe(&self, first_row: &RowReader) -> String {
        let describe_column = |index: usize| {
            let field = first_row.fields().nth(index).unwrap_or_default();
            format!("column {} ({})", index + 1, quote_bytes(field))
        };
        let value = self.value_index.map(|i| format!(", values from {}", describe_column(i)));
        let (key, value) = (describe_column(self.key_index), value.unwrap_or_default());
        let columns = format_quantity(self.column_count as u64, "column");
        format!("Of {columns}, keys come from {key}{value}.")
    }

    /// Returns the key and the value of `row`.
    #[inline]
    pub fn extract_entry<'a>(&self, row: &'a RowReader) -> Result<(&'a [u8], &'a [u8])> {
        ensure!(
            row.len() >= self.min_column_count && row.is_empty_from(self.column_count),
            "expected {} as in the first row, got {}; {}",
            format_quantity(self.column_count as u64, "column"),
            row.len(),
            match row.field(0).starts_with(b"#") {
                true => "if this is a comment, pass --comment '#'",
                false =>
                    "quote fields that contain the delimiter, or pass --skip-lines if the \
                     table starts further down",
            }
        );
        let key = row.field(self.key_index);
        ensure!(!key.is_empty(), "the key in column {} is empty", self.key_index + 1);
        let value_index = self.value_index.filter(|&index| index < row.len());
        Ok((key, value_index.map_or(&[][..], |index| row.field(index))))
    }
}

fn has_column(header: &RowReader, name: &str) -> bool {
    !find_columns_by_name(header, name).is_empty()
}

/// The columns named exactly `name` or, if there are none, ignoring case and surrounding spaces.
fn find_columns_by_name(header: &RowReader, name: &str) -> Vec<usize> {
    let find_matches = |is_match: fn(&[u8], &[u8]) -> bool| -> Vec<usize> {
        (0..header.len()).filter(|&index| is_match(header.field(index), name.as_bytes())).collect()
    };
    match find_matches(|field, name| field == name) {
        exact if !exact.is_empty() => exact,
        _ => find_matches(|field, name| field.trim_ascii().eq_ignore_ascii_case(name)),
    }
}

/// The index of `column`, which is a number from 1 or a name in `header`.
fn find_column(header: &RowReader, column: &str) -> Result<usize> {
    let column_count = header.len();
    if let Ok(number) = column.parse::<usize>() {
        return (number.checked_sub(1).filter(|&index| index < column_count))
            .with_context(|| format!("column number must be in 1..={column_count}, got {number}"));
    }
    match find_columns_by_name(header, column)[..] {
        [index] => Ok(index),
        [] => bail!(
            "no column is named {column:?}; the first row has {}. Pass --skip-lines if the header \
             is further down",
            Vec::from_iter(header.fields().take(MAX_LISTED_COLUMNS).map(quote_bytes)).join(", ")
        ),
        ref indexes => {
            bail!("{} columns are named {column:?}; select one by number", indexes.len())
        }
    }
}
