//! Support code for the integration tests and the fuzz targets.

// Only the recipes in the manual use these.
#[cfg(feature = "recipes")]
use {metrics_exporter_prometheus as _, tokio as _};

pub mod disk;
pub mod manifest;
#[cfg(doctest)]
mod manual;
