//! The settings of a keyspace in a dump: `NAME=VALUE` words, named as the options of `tamis load`.

use anyhow::{Context, Result, bail, ensure};
use tamis::{Compression, KeyspaceOptions, KeyspaceSettings, PrefixLength};

use crate::display::quote_bytes;
use crate::settings::{parse_prefix_length, parse_size, parse_ttl};

/// The parsed settings.
#[derive(Clone, Copy, Default)]
pub struct DumpSettings {
    pub options: KeyspaceOptions,
    /// Whether they have a default time to live, which the dumped entries must not get.
    pub has_ttl: bool,
}

/// The words for those of `settings` that are not the default.
pub fn format_settings(settings: &KeyspaceSettings) -> String {
    let prefix_length = match settings.prefix_length {
        PrefixLength::Auto => None,
        PrefixLength::Fixed(bytes) => Some(format!("prefix-length={bytes}")),
        PrefixLength::Off => Some("prefix-length=off".into()),
    };
    let words = [
        (settings.compression != Compression::None)
            .then(|| format!("compression={}", settings.compression)),
        prefix_length,
        settings.ttl_millis.map(|millis| format!("default-ttl={millis}ms")),
        settings.large_value_bytes.map(|bytes| format!("large-value-size={bytes}")),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

impl DumpSettings {
    /// Parses the output of [`format_settings`].
    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut settings = Self::default();
        for word in String::from_utf8_lossy(text).split_ascii_whitespace() {
            let result = settings.apply_word(word);
            result.with_context(|| format!("invalid setting {}", quote_bytes(word.as_bytes())))?;
        }
        Ok(settings)
    }

    fn apply_word(&mut self, word: &str) -> Result<()> {
        self.options = match word.split_once('=').unwrap_or_default() {
            ("compression", "none") => self.options.compression(Compression::None),
            ("compression", "lz4") => self.options.compression(Compression::Lz4),
            ("prefix-length", value) => self.options.prefix_length(parse_prefix_length(value)?),
            ("default-ttl", value) => {
                self.has_ttl = true;
                self.options.ttl(parse_ttl(value)?)
            }
            ("large-value-size", value) => {
                let bytes = parse_size(value)?;
                ensure!(bytes > 0, "expected a size above zero");
                self.options.large_value_bytes(bytes.try_into()?)
            }
            _ => bail!(
                "expected compression=none or lz4, prefix-length, default-ttl or large-value-size; \
                 a newer tamis may have written the dump"
            ),
        };
        Ok(())
    }
}
