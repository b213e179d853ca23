//! Formats the choice that `auto` made as a recommendation.

use tamis_filters::MIN_ABSENT_SAMPLE;

use tamis_filters::budget::{CACHED_PROBE_NANOS, MIN_MODEL_QUERY_NANOS};

use super::FilterReport;

/// A typical page read from an SSD.
pub(super) const COLD_PROBE_NANOS: f64 = 50_000.0;

/// The time that the model adds to a query. The timed loop keeps both filters in the CPU cache, so
/// each key that passes the front is charged a store's cache miss as well.
fn estimate_added_nanos(learned: &FilterReport, ribbon: &FilterReport) -> f64 {
    let front_rate = learned.front.rate().unwrap_or(1.0);
    (learned.query_nanos - ribbon.query_nanos).max(0.0) + front_rate * MIN_MODEL_QUERY_NANOS
}

/// Predicted rates are used, because the measured ones can both be 0.
pub(super) fn compute_break_even_nanos(auto: &FilterReport, ribbon: &FilterReport) -> Option<f64> {
    let saved_rate = ribbon.predicted_rate - auto.predicted_rate;
    (auto.built.has_model() && saved_rate > 0.0)
        .then(|| estimate_added_nanos(auto, ribbon) / saved_rate)
}

fn format_break_even(auto: &FilterReport, ribbon: &FilterReport) -> String {
    let Some(break_even_nanos) = compute_break_even_nanos(auto, ribbon) else {
        return String::new();
    };
    let mut text = format!(
        " The model pays once a wasted probe costs over {:.2} µs; a cached one takes about {} µs, and \
         one from an SSD about {} µs.",
        break_even_nanos / 1000.0,
        CACHED_PROBE_NANOS / 1000.0,
        COLD_PROBE_NANOS / 1000.0,
    );
    if break_even_nanos < COLD_PROBE_NANOS {
        let saved_nanos =
            (COLD_PROBE_NANOS - break_even_nanos) * (ribbon.predicted_rate - auto.predicted_rate);
        let lookup_count = (1e9 * auto.build_seconds / saved_nanos).ceil();
        text += &format!(" There {lookup_count} absent lookups repay its training and build.");
    }
    text
}

pub(super) fn format_recommendation(
    auto: &FilterReport,
    learned: &FilterReport,
    ribbon: &FilterReport,
) -> String {
    let Some(model) = &learned.model else {
        return format!(
            "Use a plain ribbon filter. There are too few absent keys to learn from: give at least \
             {} distinct ones, preferably several thousand.",
            2 * MIN_ABSENT_SAMPLE
        );
    };
    let counts = format!(
        "{} held-out absent keys passed it, against {} for a ribbon with the same budget",
        learned.false_positives, ribbon.false_positives
    );
    if auto.built.has_model() {
        return format!(
            "Use a partitioned filter with the {model} model: {counts}. The gain lasts while \
             lookups resemble this sample; in its worst region {:.2}% would pass.{}",
            100.0 * learned.worst_region_rate,
            format_break_even(auto, ribbon)
        );
    }
    let reason = if learned.predicted_rate < ribbon.predicted_rate {
        "has no significant gain at this sample size"
    } else {
        "does not offset its memory cost"
    };
    format!("Use a plain ribbon filter. The best model {reason}: {counts}.")
}
