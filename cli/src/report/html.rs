//! A report as one page that needs no network and runs no script.

use std::fmt::Write;

use anyhow::Result;
use html_escape::encode_text;

use super::table::{Cells, Column};
use super::{Report, Section, svg};

/// Renders `report` as an HTML document with inline SVG charts.
pub fn render_page(report: &Report) -> Result<String> {
    let (title, style) = (encode_text(&report.title), include_str!("page.css"));
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n"
    );
    for section in &report.sections {
        match section {
            Section::Text(paragraph) => writeln!(page, "<p>{}</p>", encode_text(paragraph))?,
            Section::Table(cells) => write_table(&mut page, cells)?,
            Section::Chart(chart) => writeln!(page, "{}", svg::render_chart(chart)?)?,
        }
    }
    Ok(page + "</html>\n")
}

fn write_table(page: &mut String, cells: &Cells) -> Result<()> {
    let row = |tag: &str, text: &dyn Fn(&Column) -> &str| -> String {
        let cell = |column: &Column| {
            let class = if column.is_numeric { " class=\"numeric\"" } else { "" };
            format!("<{tag}{class}>{}</{tag}>", encode_text(text(column)))
        };
        cells.columns.iter().map(cell).collect()
    };
    writeln!(page, "<h2>{}</h2>\n<div class=\"wide\"><table>", encode_text(&cells.caption))?;
    writeln!(page, "<tr>{}</tr>", row("th", &|column| &column.heading))?;
    for index in 0..cells.row_count() {
        writeln!(page, "<tr>{}</tr>", row("td", &|column| &column.values[index]))?;
    }
    Ok(writeln!(page, "</table></div>")?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Chart, Table};

    #[test]
    fn markup_in_data_is_escaped() {
        let key = "<script>";
        let report = Report::new(key)
            .text(key)
            .table(Table::new(key, [key]).text_column(key, |row| *row))
            .chart(Chart::new_bar_chart(key, key, key, [key]).bar_series(key, [1.0]));
        let page = render_page(&report).unwrap();
        assert!(!page.contains(key));
        assert_eq!(page.matches("&lt;script&gt;").count(), 11);
    }
}
