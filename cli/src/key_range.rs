//! `--prefix`, `--from` and `--to`: the keys that a command works on.

use std::ffi::OsString;
use std::ops::Bound;

use anyhow::{Result, ensure};

use crate::bytes::HexArgs;
use crate::display::quote_bytes;

/// A lower and an upper bound, as `Keyspace::range` takes them.
pub type KeyBounds = (Bound<Vec<u8>>, Bound<Vec<u8>>);

#[derive(clap::Args)]
#[group(id = "key_range")]
pub struct KeyRangeArgs {
    /// Only keys that start with these bytes
    #[arg(long, value_name = "P", allow_hyphen_values = true)]
    prefix: Option<OsString>,
    /// Only this key and those above it
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    from: Option<OsString>,
    /// Only keys below this one
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    to: Option<OsString>,
}

impl KeyRangeArgs {
    /// The bounds of the keys that satisfy all given options.
    pub fn to_bounds(&self, hex: &HexArgs) -> Result<KeyBounds> {
        let parse =
            |argument: &Option<OsString>| argument.as_ref().map(|text| hex.parse_argument(text));
        let prefix = parse(&self.prefix).transpose()?.unwrap_or_default();
        let (from, to) = (parse(&self.from).transpose()?, parse(&self.to).transpose()?);
        if let Some((from, to)) = from.as_ref().zip(to.as_ref()) {
            let (from_text, to_text) = (quote_bytes(from), quote_bytes(to));
            ensure!(from <= to, "--from must not be above --to, got {from_text} and {to_text}");
        }
        let end = find_prefix_end(&prefix).into_iter().chain(to).min();
        let start = from.unwrap_or_default().max(prefix);
        Ok((Bound::Included(start), end.map_or(Bound::Unbounded, Bound::Excluded)))
    }

    /// Whether any of the options is given.
    pub fn is_given(&self) -> bool {
        self.prefix.is_some() || self.from.is_some() || self.to.is_some()
    }

    /// Whether an option has an empty value, as an unset shell variable gives it.
    pub fn has_empty_value(&self) -> bool {
        [&self.prefix, &self.from, &self.to].into_iter().flatten().any(|text| text.is_empty())
    }
}

/// The smallest key above all that start with `prefix`, if there is one.
pub fn find_prefix_end(prefix: &[u8]) -> Option<Vec<u8>> {
    let last_index = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
    Some([&prefix[..last_index], &[prefix[last_index] + 1]].concat())
}
