//! Keys and values on the command line and on standard output.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use anyhow::{Result, anyhow};

use crate::{display, input};

/// The default capacity of a Linux pipe.
const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

/// Locks and buffers standard output.
pub fn open_buffered_stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout().lock())
}

#[derive(clap::Args)]
pub struct HexArgs {
    /// Keys and values are in hexadecimal, in arguments and output
    #[arg(long)]
    hex: bool,
}

impl HexArgs {
    /// The bytes of `argument`, decoded under `--hex`.
    pub fn parse_argument(&self, argument: &OsStr) -> Result<Vec<u8>> {
        let bytes = argument.as_encoded_bytes();
        Ok(if self.hex {
            input::decode_hex(bytes, &mut Vec::new())?.to_vec()
        } else {
            bytes.to_vec()
        })
    }

    /// Converts `bytes` losslessly to text for a JSON string.
    pub fn to_json_text<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
        if self.hex {
            return Ok(const_hex::encode(bytes).into());
        }
        let to_error =
            |_| anyhow!("--json requires UTF-8, got {}; pass --hex", display::quote_bytes(bytes));
        Ok(str::from_utf8(bytes).map_err(to_error)?.into())
    }

    /// A printer to standard output that honors `--hex`.
    pub fn create_printer(&self) -> Printer {
        Printer::new(self.hex)
    }
}

/// Writes exact bytes to a pipe or file, and escapes control characters on a terminal.
pub struct Printer {
    stdout: BufWriter<StdoutLock<'static>>,
    hex: bool,
    is_terminal: bool,
}

impl Printer {
    /// A printer to standard output, which with `hex` encodes its fields.
    pub fn new(hex: bool) -> Self {
        Self { stdout: open_buffered_stdout(), hex, is_terminal: io::stdout().is_terminal() }
    }

    /// Whether fields are written with no encoding or escaping.
    pub fn is_verbatim(&self) -> bool {
        !self.hex && !self.is_terminal
    }

    /// Writes `bytes`, then `terminator` unescaped.
    #[inline]
    pub fn write_field(&mut self, bytes: &[u8], terminator: u8) -> io::Result<()> {
        if self.is_verbatim() {
            self.stdout.write_all(bytes)?
        } else {
            self.write_encoded(bytes)?
        }
        self.stdout.write_all(&[terminator])
    }

    fn write_encoded(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self.hex {
            true => self.stdout.write_all(const_hex::encode(bytes).as_bytes()),
            false => self.stdout.write_all(display::escape_bytes(bytes).as_bytes()),
        }
    }

    /// Writes a part of a JSON document.
    pub fn write_json(&mut self, part: &str) -> io::Result<()> {
        self.stdout.write_all(display::escape_json_controls(part).as_bytes())
    }

    /// Flushes the output.
    pub fn finish(mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}
