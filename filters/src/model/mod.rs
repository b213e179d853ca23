//! Models, which assign keys to score regions.

mod histogram;
mod ngram;
mod token;
mod token_features;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub use histogram::HistogramModel;
pub use ngram::NgramModel;
pub(crate) use ngram::for_each_slot;
pub use token::TokenModel;
pub(crate) use token::{STRUCTURE_SCALE, ZERO_LEVEL, get_ngram_scale};
pub(crate) use token_features::{FeatureVisitor, visit_features};

/// A terabyte. The limit keeps sums of sizes from overflowing.
const MAX_MODEL_BYTES: u64 = 1 << 40;
/// The minimum and maximum bytes of a linear model's table, as powers of two. The largest table
/// still fits in the first two levels of cache, beside the planes in use.
pub(crate) const TABLE_BITS: RangeInclusive<u32> = 6..=16;

/// Gives each key a score, which is higher the more it looks like a stored key.
///
/// A poor model only costs false positives. A model must be **deterministic**: a key has the same
/// score in every process and on every machine, for as long as the name and the version stay the
/// same. Integer arithmetic is the simplest way to ensure that.
pub trait Model: Send + Sync {
    /// The name under which [`Models`] finds the decoder.
    fn name(&self) -> &str;

    /// Increment this whenever the same bytes would give a key another score.
    fn version(&self) -> u32;

    /// The score of `key`, or `None` if it has none. `None` or a panic makes a query answer
    /// "maybe", and makes a build fall back to a ribbon.
    fn score(&self, key: &[u8]) -> Option<i32>;

    /// The serialized model, which the decoder reads.
    fn to_bytes(&self) -> Vec<u8>;

    /// The memory that the model occupies, which is charged to the filter's budget.
    fn resident_bytes(&self) -> u64;
}

impl fmt::Debug for dyn Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({:?})", catch_panic(|| Some((self.name(), self.version()))))
    }
}

type Decoder = dyn Fn(&[u8]) -> Option<Arc<dyn Model>> + Send + Sync;

/// The decoders of the models that stored filters may hold. The default has the built-in ones.
#[derive(Clone)]
pub struct Models {
    decoders: BTreeMap<(String, u32), Arc<Decoder>>,
}

impl Default for Models {
    fn default() -> Self {
        Self { decoders: BTreeMap::new() }
            .with(HistogramModel::NAME, HistogramModel::VERSION, HistogramModel::from_bytes)
            .with(NgramModel::NAME, NgramModel::VERSION, NgramModel::from_bytes)
            .with(TokenModel::NAME, TokenModel::VERSION, TokenModel::from_bytes)
    }
}

impl Models {
    /// Adds the decoder of one version of a model. It returns `None` for bytes that it rejects.
    #[must_use]
    pub fn with<M: Model + 'static>(
        mut self,
        name: &str,
        version: u32,
        decode: impl Fn(&[u8]) -> Option<M> + Send + Sync + 'static,
    ) -> Self {
        let decoder = move |bytes: &[u8]| Some(Arc::new(decode(bytes)?) as Arc<dyn Model>);
        self.decoders.insert((name.to_owned(), version), Arc::new(decoder));
        self
    }

    /// The model that `bytes` describe. `None` if there is no such decoder, or it rejects them.
    pub fn decode(&self, name: &str, version: u32, bytes: &[u8]) -> Option<Arc<dyn Model>> {
        let decoder = self.decoders.get(&(name.to_owned(), version))?;
        catch_panic(|| decoder(bytes))
    }
}

impl fmt::Debug for Models {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.decoders.keys()).finish()
    }
}

fn is_valid_table_len(len: usize) -> bool {
    len.is_power_of_two() && TABLE_BITS.contains(&len.ilog2())
}

/// Runs possibly user-supplied code, and maps a panic to `None`.
#[inline]
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(call)).ok().flatten()
}

/// The scores of all `keys`, or `None` if the model fails on one.
pub(crate) fn score_keys(model: &dyn Model, keys: &[&[u8]]) -> Option<Vec<i32>> {
    catch_panic(|| {
        let mut scores = Vec::with_capacity(keys.len());
        for key in keys {
            scores.push(model.score(key)?);
        }
        Some(scores)
    })
}

/// The resident bytes of `model`. `None` if it panics or exceeds [`MAX_MODEL_BYTES`].
pub(crate) fn checked_model_bytes(model: &dyn Model) -> Option<u64> {
    catch_panic(|| Some(model.resident_bytes())).filter(|&bytes| bytes <= MAX_MODEL_BYTES)
}
