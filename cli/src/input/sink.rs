//! Receives the records of a parser, decodes and validates them, and passes them to the caller.

use anyhow::{Result, anyhow, ensure};
use tamis::{MAX_KEY_BYTES, MAX_KEYSPACE_NAME_BYTES, MAX_VALUE_BYTES};

use super::warnings::InputWarnings;
use super::{DumpSettings, InputArgs};
use crate::display::quote_bytes;

/// One item of an input file. Its lengths are within the store's limits.
pub enum Record<'a> {
    Entry {
        key: &'a [u8],
        value: &'a [u8],
    },
    /// The entries that follow belong to this keyspace.
    Keyspace(&'a str),
    /// The next entry expires this many milliseconds after the Unix epoch.
    Expiry(u64),
    /// The current keyspace has these settings, which [`DumpSettings::parse`] accepts.
    Settings(&'a [u8]),
}

/// The output of a parser.
pub struct RecordSink<'a> {
    callback: &'a mut dyn FnMut(Record) -> Result<()>,
    has_hex_keys: bool,
    has_hex_values: bool,
    key_buffer: Vec<u8>,
    value_buffer: Vec<u8>,
    pub warnings: InputWarnings,
}

impl<'a> RecordSink<'a> {
    /// Creates a sink that calls `callback` for each record.
    pub fn new(args: &InputArgs, callback: &'a mut dyn FnMut(Record) -> Result<()>) -> Self {
        Self {
            callback,
            has_hex_keys: args.has_hex_keys(),
            has_hex_values: args.hex,
            key_buffer: Vec::new(),
            value_buffer: Vec::new(),
            warnings: InputWarnings::default(),
        }
    }

    /// Overrides `--hex` and `--hex-keys`, for a format that determines its own encoding.
    pub fn set_hex_decoding(&mut self, has_hex_keys: bool, has_hex_values: bool) {
        (self.has_hex_keys, self.has_hex_values) = (has_hex_keys, has_hex_values);
    }

    /// Emits an entry as it is written in the file: text, or hexadecimal that is decoded here.
    #[inline(always)]
    pub fn emit_entry(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let (mut key, mut value) = (key, value);
        if self.has_hex_keys {
            key = decode_hex(key, &mut self.key_buffer)?;
        } else {
            self.warnings.inspect_entry(key, value);
        }
        if self.has_hex_values {
            value = decode_hex(value, &mut self.value_buffer)?;
        }
        (self.callback)(validate_entry(key, value)?)
    }

    /// Emits an entry that the parser has decoded.
    pub fn emit_decoded_entry(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        (self.callback)(validate_entry(key, value)?)
    }

    /// Sets the expiry of the next entry, from its decimal milliseconds since the Unix epoch.
    pub fn emit_expiry(&mut self, text: &[u8]) -> Result<()> {
        let millis = str::from_utf8(text).ok().and_then(|digits| digits.parse().ok());
        (self.callback)(Record::Expiry(millis.ok_or_else(|| {
            anyhow!("expiry must be milliseconds since 1970, got {}", quote_bytes(text))
        })?))
    }

    /// Gives the current keyspace the settings in `text`.
    pub fn emit_settings(&mut self, text: &[u8]) -> Result<()> {
        let length = text.len();
        ensure!(
            length <= MAX_KEY_BYTES,
            "settings must be at most {MAX_KEY_BYTES} bytes, got {length}"
        );
        DumpSettings::parse(text)?;
        (self.callback)(Record::Settings(text))
    }

    /// Assigns the entries that follow to the keyspace `name`.
    pub fn emit_keyspace(&mut self, name: &[u8]) -> Result<()> {
        let is_valid = |name: &&str| (1..=MAX_KEYSPACE_NAME_BYTES).contains(&name.len());
        let name = str::from_utf8(name).ok().filter(is_valid).ok_or_else(|| {
            anyhow!(
                "keyspace name must be 1..={MAX_KEYSPACE_NAME_BYTES} bytes of UTF-8, got {}",
                quote_bytes(name)
            )
        })?;
        (self.callback)(Record::Keyspace(name))
    }
}

/// Checks the store's limits while the line number is known and nothing has been written.
#[inline(always)]
fn validate_entry<'a>(key: &'a [u8], value: &'a [u8]) -> Result<Record<'a>> {
    let (key_bytes, value_bytes) = (key.len(), value.len());
    ensure!(
        key_bytes <= MAX_KEY_BYTES,
        "key length must be at most {MAX_KEY_BYTES} bytes, got {key_bytes}"
    );
    ensure!(
        value_bytes <= MAX_VALUE_BYTES,
        "value length must be at most {MAX_VALUE_BYTES} bytes, got {value_bytes}"
    );
    Ok(Record::Entry { key, value })
}

/// Decodes hexadecimal `text`, with or without `0x`, into `buffer`.
pub fn decode_hex<'b>(text: &[u8], buffer: &'b mut Vec<u8>) -> Result<&'b [u8]> {
    let digits = text.trim_prefix(b"0x");
    buffer.clear();
    buffer.try_reserve(digits.len() / 2)?;
    buffer.resize(digits.len() / 2, 0);
    const_hex::decode_to_slice(digits, buffer)
        .map_err(|error| anyhow!("{} is not hexadecimal: {error}", quote_bytes(text)))?;
    Ok(buffer)
}
