//! `tamis bench memory`: a store that is loaded, compacted and read under a memory limit.

use anyhow::Result;
use tamis_bench::store::memory::{Settings, measure_phases};

use crate::display::{format_number, format_size};
use crate::report::{Chart, PageOutput, Report, Table};
use crate::store::ReadModeArgument;
use crate::{progress, settings};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tamis bench memory\n  tamis bench memory --keys 2000000 --memory-limit 8MB"
)]
pub struct Args {
    /// The number of 16-byte keys, each with a 100-byte value
    #[arg(long, value_name = "N", default_value_t = 20_000_000, value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    keys: u64,
    /// The memory limit
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_size, default_value = "30MB")]
    memory_limit: u64,
    /// How files are read
    #[arg(long, value_name = "MODE", default_value = "mmap")]
    read_mode: ReadModeArgument,
}

pub fn run(Args { keys, memory_limit, read_mode }: Args, output: &PageOutput) -> Result<()> {
    let settings =
        Settings { key_count: keys, limit_bytes: memory_limit, read_mode: read_mode.into() };
    let phases = progress::run_with_spinner("Measuring", || {
        measure_phases(settings, crate::heap::start_counting())
    })?;
    let title = format!("Under a limit of {}", format_size(memory_limit));
    let table = Table::new(&title, &phases)
        .text_column("phase", |phase| phase.name.to_owned())
        .numeric_column("seconds", |phase| format_number(phase.seconds))
        .numeric_column("tables", |phase| phase.table_count)
        .numeric_column("peak heap", |phase| format_size(phase.peak_heap_bytes))
        .numeric_column("peak resident", |phase| format_size(phase.peak_resident_bytes))
        .numeric_column("reported", |phase| format_size(phase.reported_bytes))
        .numeric_column("pages read per get", |phase| {
            phase.pages_per_get.map_or(String::new(), format_number)
        });
    let chart = Chart::new_bar_chart(&title, "phase", "MB", phases.iter().map(|phase| phase.name))
        .bar_series("peak heap", phases.iter().map(|phase| phase.peak_heap_bytes as f64 / 1e6))
        .bar_series(
            "peak resident",
            phases.iter().map(|phase| phase.peak_resident_bytes as f64 / 1e6),
        );
    output.print(&phases, &Report::new("Memory limit").table(table).chart(chart))
}
