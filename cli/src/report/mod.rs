//! A command's result: text and tables for a terminal, plus charts for an HTML page.

mod axis;
mod chart;
mod html;
mod svg;
mod table;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::display::escape_json_controls;
pub use chart::Chart;
pub use table::Table;

/// A sequence of paragraphs, tables and charts.
pub struct Report {
    title: String,
    sections: Vec<Section>,
}

enum Section {
    Text(String),
    Table(table::Cells),
    Chart(Chart),
}

impl Report {
    /// `title` appears only in the HTML page.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), sections: Vec::new() }
    }

    /// Appends a paragraph.
    pub fn text(self, paragraph: impl Into<String>) -> Self {
        self.with_section(Section::Text(paragraph.into()))
    }

    /// A table without rows is omitted.
    pub fn table<Row>(self, table: Table<Row>) -> Self {
        match table.into_cells() {
            Some(cells) => self.with_section(Section::Table(cells)),
            None => self,
        }
    }

    /// A chart without points is omitted.
    pub fn chart(self, chart: Chart) -> Self {
        if chart.is_empty() { self } else { self.with_section(Section::Chart(chart)) }
    }

    fn with_section(mut self, section: Section) -> Self {
        self.sections.push(section);
        self
    }

    fn find_first_chart(&self) -> Option<&Chart> {
        self.sections.iter().find_map(|section| match section {
            Section::Chart(chart) => Some(chart),
            _ => None,
        })
    }

    fn to_text(&self) -> String {
        let sections = self.sections.iter().filter_map(|section| match section {
            Section::Text(paragraph) => Some(format!("{paragraph}\n")),
            Section::Table(cells) => Some(cells.to_text()),
            Section::Chart(_) => None,
        });
        sections.collect::<Vec<_>>().join("\n")
    }
}

/// Text or JSON on standard output.
#[derive(clap::Args)]
pub struct Output {
    /// Print one JSON object instead of text
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
}

impl Output {
    /// Prints `data` under `--json` and `report` otherwise.
    pub fn print(&self, data: &impl Serialize, report: &Report) -> Result<()> {
        let text = match self.json {
            true => escape_json_controls(&serde_json::to_string_pretty(data)?) + "\n",
            false => report.to_text(),
        };
        match std::io::stdout().write_all(text.as_bytes()) {
            // A closed pipe affects neither the page nor the exit status.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write to standard output"),
        }
    }
}

/// [`Output`] for a command that also has charts.
#[derive(clap::Args)]
pub struct PageOutput {
    #[command(flatten)]
    output: Output,
    /// Also write a self-contained page with charts
    #[arg(long, global = true, value_name = "FILE", help_heading = "Output")]
    html: Option<PathBuf>,
    /// Also write the first chart as an image
    #[arg(long, global = true, value_name = "FILE", help_heading = "Output")]
    svg: Option<PathBuf>,
}

impl PageOutput {
    /// Calls [`Output::print`], then writes the `--html` and `--svg` files.
    pub fn print(&self, data: &impl Serialize, report: &Report) -> Result<()> {
        self.output.print(data, report)?;
        if let Some(path) = &self.html {
            write_file(path, &html::render_page(report)?)?;
        }
        if let Some(path) = &self.svg {
            write_file(
                path,
                &svg::render_chart(
                    report
                        .find_first_chart()
                        .context("--svg requires a chart, but the report has none")?,
                )?,
            )?;
        }
        Ok(())
    }
}

fn write_file(path: &Path, contents: &str) -> Result<()> {
    std::fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}
