//! One axis type for every chart, so that the drawing code exists once.

use std::ops::Range;

use plotters::coord::combinators::{IntoLogRange, LogCoord};
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};
use plotters::coord::types::RangedCoordf64;

use crate::display;

/// The scale and range of a chart axis.
#[derive(Clone)]
pub enum Axis {
    Linear(RangedCoordf64),
    Log(Range<f64>),
    /// Category `i` is centered on `i`.
    Categories(Vec<String>),
}

impl Axis {
    /// An axis that holds `values`: from zero, or between powers of ten if `log`.
    pub fn from_values(values: impl Iterator<Item = f64>, log: bool) -> Self {
        let (min, max) =
            values.fold((f64::MAX, f64::MIN), |(min, max), value| (min.min(value), max.max(value)));
        if log {
            // The margins keep the shortest bar visible and the highest mark inside.
            Self::Log(10f64.powf((min / 1.5).log10().floor())..max * 2.0)
        } else {
            let (start, end) = (min.min(0.0), max.max(0.0));
            Self::Linear((start..if end > start { end * 1.06 } else { 1.0 }).into())
        }
    }

    /// The text of the tick at `value`.
    pub fn format_label(&self, value: f64) -> String {
        match self {
            Self::Categories(names) => names.get(value as usize).cloned().unwrap_or_default(),
            _ => format_tick(value),
        }
    }
}

/// A number without trailing zeros.
pub fn format_tick(value: f64) -> String {
    if value.abs() >= 100.0 {
        let sign = if value < 0.0 { "-" } else { "" };
        return format!("{sign}{}", display::format_count(value.abs().round() as u64));
    }
    let text = match value.abs() >= 10.0 {
        true => format!("{value:.1}"),
        false => display::format_number(value).replace(".00e", "e"),
    };
    if text.contains('.') && !text.contains('e') {
        return text.trim_end_matches('0').trim_end_matches('.').into();
    }
    text
}

fn to_log_coord(range: &Range<f64>) -> LogCoord<f64> {
    range.clone().log_scale().into()
}

/// Powers of ten, and twice and five times each if there are few. The library's own ticks skip the
/// first power below 1 and repeat others.
fn compute_log_ticks(range: &Range<f64>) -> Vec<f64> {
    let powers = range.start.log10().round() as i32..=range.end.log10().floor() as i32;
    let steps: &[f64] = if range.end < 1000.0 * range.start { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let ticks = powers.flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
    ticks.filter(|&tick| tick <= range.end).collect()
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        match self {
            Self::Log(range) => to_log_coord(range).map(value, pixels),
            _ => RangedCoordf64::from(self.range()).map(value, pixels),
        }
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        match self {
            Self::Linear(linear) => linear.key_points(hint),
            Self::Log(range) => compute_log_ticks(range),
            Self::Categories(names) => {
                let stride = names.len().div_ceil(hint.max_num_points().max(1)).max(1);
                (0..names.len()).step_by(stride).map(|index| index as f64).collect()
            }
        }
    }

    fn range(&self) -> Range<f64> {
        match self {
            Self::Linear(linear) => linear.range(),
            Self::Log(range) => range.clone(),
            Self::Categories(names) => -0.5..names.len() as f64 - 0.5,
        }
    }
}
