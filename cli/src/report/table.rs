//! Tables, declared a column at a time.

use unicode_width::UnicodeWidthStr;

/// A table builder whose columns are functions of `Row`.
pub struct Table<Row> {
    rows: Vec<Row>,
    cells: Cells,
}

pub(super) struct Cells {
    pub caption: String,
    /// Never empty, and all of one length.
    pub columns: Vec<Column>,
}

pub(super) struct Column {
    pub heading: String,
    pub is_numeric: bool,
    pub values: Vec<String>,
}

impl<Row> Table<Row> {
    /// A table of `rows` with no columns yet.
    pub fn new(caption: impl Into<String>, rows: impl IntoIterator<Item = Row>) -> Self {
        let cells = Cells { caption: caption.into(), columns: Vec::new() };
        Self { rows: rows.into_iter().collect(), cells }
    }

    /// A column of text, aligned left.
    pub fn text_column<T: ToString>(self, heading: &str, value: impl Fn(&Row) -> T) -> Self {
        self.add_column(heading, false, &|row| value(row).to_string())
    }

    /// A column of numbers, aligned right. The heading names the unit.
    pub fn numeric_column<T: ToString>(self, heading: &str, value: impl Fn(&Row) -> T) -> Self {
        self.add_column(heading, true, &|row| value(row).to_string())
    }

    fn add_column(
        mut self,
        heading: &str,
        is_numeric: bool,
        value: &dyn Fn(&Row) -> String,
    ) -> Self {
        let values = self.rows.iter().map(value).collect();
        self.cells.columns.push(Column { heading: heading.into(), is_numeric, values });
        self
    }

    pub(super) fn into_cells(self) -> Option<Cells> {
        (!self.rows.is_empty() && !self.cells.columns.is_empty()).then_some(self.cells)
    }
}

impl Cells {
    /// The number of rows, without the heading.
    pub fn row_count(&self) -> usize {
        self.columns[0].values.len()
    }

    /// Renders the caption and the aligned columns.
    pub fn to_text(&self) -> String {
        let mut lines = vec![String::new(); self.row_count() + 1];
        for column in &self.columns {
            let cells = || std::iter::once(&column.heading).chain(&column.values);
            let width = cells().map(|cell| cell.width()).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells()) {
                let padding = " ".repeat(width - cell.width());
                let (left, right) =
                    if column.is_numeric { (&padding, cell) } else { (cell, &padding) };
                line.extend(["  ", left, right]);
            }
        }
        let lines = std::iter::once(&self.caption).chain(&lines);
        lines.flat_map(|line| [line.trim_end(), "\n"]).collect()
    }
}
