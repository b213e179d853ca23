//! The kinds of filter.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, FromRepr, VariantArray, VariantNames};

use crate::StageKind;

/// A kind of filter. It prints and parses as its name in kebab case, such as `blocked-bloom`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    FromRepr,
    VariantArray,
    VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", parse_err_ty = UnknownKind, parse_err_fn = UnknownKind::new)]
#[repr(u8)]
pub enum FilterKind {
    /// Ribbons over key ranges, or a partitioned filter where a model is measured to lower the
    /// false-positive rate.
    #[default]
    Auto = 0,
    /// One ribbon, which resizes without its keys.
    Ribbon = 1,
    /// The classic Bloom filter.
    Bloom = 2,
    /// A Bloom filter that reads one cache line per query.
    BlockedBloom = 3,
    /// A model, a threshold, and a backup filter over the keys that score below it.
    Learned = 4,
    /// A learned filter behind a front filter over all keys.
    Sandwich = 5,
    /// A front filter, a model, and one filter for each region of its scores.
    Partitioned = 6,
}

impl FilterKind {
    /// Every kind.
    pub const ALL: &[Self] = <Self as VariantArray>::VARIANTS;

    /// Whether a filter built as this kind holds a model.
    pub fn has_model(self) -> bool {
        matches!(self, Self::Learned | Self::Sandwich | Self::Partitioned)
    }

    /// Whether the builder makes use of a sample of absent keys for this kind.
    pub fn learns(self) -> bool {
        self == Self::Auto || self.has_model()
    }

    pub(crate) fn has_front(self) -> bool {
        matches!(self, Self::Sandwich | Self::Partitioned)
    }

    /// Whether scores above one threshold pass with no stage behind them.
    pub(crate) fn has_threshold(self) -> bool {
        matches!(self, Self::Learned | Self::Sandwich)
    }

    /// The stage of this kind when it has no model.
    pub(crate) fn plain_stage(self) -> StageKind {
        match self {
            Self::Bloom => StageKind::Bloom,
            Self::BlockedBloom => StageKind::BlockedBloom,
            _ => StageKind::Ribbon,
        }
    }
}

/// A name that is not a [`FilterKind`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown filter kind {0:?}: expected one of {names}", names = <FilterKind as VariantNames>::VARIANTS.join(", "))]
pub struct UnknownKind(String);

impl UnknownKind {
    fn new(name: &str) -> Self {
        Self(name.to_owned())
    }
}
