//! The settings that several commands take.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tamis::{
    Allocation, CompactionStyle, Compression, FilterBudget, FilterKind, KeyspaceOptions, Options,
    PrefixLength,
};

#[derive(clap::Args)]
pub struct BudgetArgs {
    /// The filter budget, in bits for each key [default: 10, or the store's persisted setting]
    #[arg(long, value_name = "X", value_parser = parse_bits_per_key, allow_negative_numbers = true)]
    bits_per_key: Option<f64>,
    /// The filter budget as a size, such as 4096, 64KiB or 2MB
    #[arg(long, value_name = "SIZE", value_parser = parse_size, allow_negative_numbers = true)]
    #[arg(conflicts_with = "bits_per_key")]
    filter_budget: Option<u64>,
}

impl BudgetArgs {
    /// The budget of the options, or `None` if neither is given.
    pub fn to_budget(&self) -> Option<FilterBudget> {
        let per_key = self.bits_per_key.map(FilterBudget::BitsPerKey);
        per_key.or(self.filter_budget.map(FilterBudget::Bytes))
    }

    /// The budget in bytes for runs of these sizes.
    pub fn compute_bytes(&self, runs: &[u64]) -> u64 {
        let keys = runs.iter().fold(0, |total: u64, &keys| total.saturating_add(keys));
        self.to_budget().unwrap_or_default().bytes(keys)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    #[command(flatten)]
    budget: BudgetArgs,
    /// The kind of filter [default: auto, or the store's persisted setting]
    #[arg(long, value_name = "KIND", value_parser = create_kind_parser())]
    filter: Option<FilterKind>,
    /// How to divide the budget [default: adaptive, or the store's persisted setting]
    #[arg(long)]
    allocation: Option<AllocationName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum AllocationName {
    /// By where absent keys are measured to arrive
    Adaptive,
    /// By the sizes of the runs
    Monkey,
    /// The same bits for every key
    Uniform,
}

impl FilterArgs {
    /// Options that set only what was given, so that the persisted settings supply the rest.
    pub fn to_options(&self) -> Options {
        let allocation = self.allocation.map(|name| match name {
            AllocationName::Adaptive => Allocation::Adaptive,
            AllocationName::Monkey => Allocation::Monkey,
            AllocationName::Uniform => Allocation::Uniform,
        });
        Options::default()
            .set_if_some(self.budget.to_budget(), Options::filter_budget)
            .set_if_some(self.filter, Options::filter_kind)
            .set_if_some(allocation, Options::allocation)
    }
}

/// The settings that a store persists.
#[derive(clap::Args)]
pub struct PersistedArgs {
    #[command(flatten)]
    filters: FilterArgs,
    /// Filter scans by prefixes of this many bytes, or `auto` or `off`
    #[arg(long, value_name = "BYTES", value_parser = parse_prefix_length)]
    prefix_length: Option<PrefixLength>,
    /// How filters hash keys
    #[arg(long)]
    hash: Option<HashName>,
    /// How to compress the keyspace's new tables
    #[arg(long, help_heading = "Storage")]
    compression: Option<CompressionName>,
    /// The time to live of the keyspace's later writes, such as 90s or 7d, or `never`
    #[arg(long, value_name = "DURATION", value_parser = parse_ttl, help_heading = "Storage")]
    default_ttl: Option<Duration>,
    /// The size from which the keyspace stores a value apart from its key [default: 4KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Storage")]
    large_value_size: Option<u64>,
    /// The compaction style
    #[arg(long, help_heading = "Storage")]
    compaction: Option<CompactionName>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum HashName {
    /// XXH3
    Fast,
    /// SipHash, for keys from untrusted parties
    Keyed,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CompressionName {
    None,
    Lz4,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CompactionName {
    /// Fewer runs to read
    Leveled,
    /// Fewer bytes written
    Tiered,
}

impl PersistedArgs {
    /// The store options that were given.
    pub fn to_options(&self) -> Options {
        let compaction = self.compaction.map(|name| match name {
            CompactionName::Leveled => CompactionStyle::Leveled,
            CompactionName::Tiered => CompactionStyle::Tiered,
        });
        (self.filters.to_options().set_if_some(compaction, Options::compaction))
            .set_if_some(self.hash.map(|name| name == HashName::Keyed), Options::keyed_hash)
    }

    /// Whether `--default-ttl` was given.
    pub fn has_default_ttl(&self) -> bool {
        self.default_ttl.is_some()
    }

    /// The per-keyspace options that were given.
    pub fn to_keyspace_options(&self) -> KeyspaceOptions {
        self.override_keyspace_options(KeyspaceOptions::default())
    }

    /// `options` with the per-keyspace options that were given.
    pub fn override_keyspace_options(&self, options: KeyspaceOptions) -> KeyspaceOptions {
        let compression = self.compression.map(|name| match name {
            CompressionName::None => Compression::None,
            CompressionName::Lz4 => Compression::Lz4,
        });
        (options.set_if_some(compression, KeyspaceOptions::compression))
            .set_if_some(self.prefix_length, KeyspaceOptions::prefix_length)
            .set_if_some(self.default_ttl, KeyspaceOptions::ttl)
            .set_if_some(
                self.large_value_size.map(|bytes| bytes as usize),
                KeyspaceOptions::large_value_bytes,
            )
    }
}

/// Conditional setters for builders.
pub trait SetIfSome: Sized {
    /// Calls the setter if there is a value.
    fn set_if_some<T>(self, value: Option<T>, set: fn(Self, T) -> Self) -> Self {
        value.into_iter().fold(self, set)
    }
}

impl SetIfSome for Options {}
impl SetIfSome for KeyspaceOptions {}

/// The size of one run in a list, where `1,000` would otherwise be read as two runs.
pub fn parse_run_key_count(text: &str) -> Result<u64> {
    let text = text.trim();
    ensure!(
        text == "0" || !text.starts_with('0'),
        "expected a key count without thousands separators"
    );
    Ok(text.parse()?)
}

/// Parses a byte count with an optional unit, such as `64KiB`.
pub fn parse_size(text: &str) -> Result<u64> {
    let size = text.parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64())
        .map_err(|_| anyhow!("expected a size such as 4096, 64KiB or 2MB"))
}

/// Parses a time to live, such as `90s`, `1h 30m` or `never`.
pub fn parse_ttl(text: &str) -> Result<Duration> {
    let ttl = if text == "never" { Ok(Duration::MAX) } else { humantime::parse_duration(text) };
    ttl.ok().filter(|ttl| !ttl.is_zero()).ok_or_else(|| {
        anyhow!("expected a duration above zero, such as 500ms, 90s, 12h or 7d, or `never`")
    })
}

fn create_kind_parser() -> impl TypedValueParser<Value = FilterKind> {
    PossibleValuesParser::new(FilterKind::ALL.iter().map(ToString::to_string))
        .try_map(|name| name.parse::<FilterKind>())
}

fn parse_bits_per_key(text: &str) -> Result<f64> {
    let bits = text.parse().ok().filter(|bits: &f64| bits.is_finite() && *bits >= 0.0);
    bits.ok_or_else(|| anyhow!("expected a non-negative number, such as 10 or 6.5"))
}

/// Parses a number of bytes, `auto` or `off`.
pub fn parse_prefix_length(text: &str) -> Result<PrefixLength> {
    Ok(match (text, text.parse::<std::num::NonZeroU16>()) {
        ("auto", _) => PrefixLength::Auto,
        ("off", _) => PrefixLength::Off,
        (_, Ok(bytes)) => PrefixLength::Fixed(bytes.get().into()),
        _ => return Err(anyhow!("expected a number in 1..=65535, `auto` or `off`")),
    })
}
