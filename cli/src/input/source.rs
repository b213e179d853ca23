//! Opens a file or standard input as a stream of text: decompressed, and transcoded to UTF-8.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::Result;
use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use super::binary;
use super::stream::{StreamReader, has_line_end};
use super::transcoder::Transcoder;
use crate::progress;

/// RFC 1952: the two identifying bytes, and the only compression method.
const GZIP_SIGNATURE: [u8; 3] = [0x1f, 0x8b, 8];
/// Covers the signature of every type that `binary` detects.
const SIGNATURE_BYTES: u64 = 512;

/// Whether `path` stands for standard input.
pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The name of `path` in messages.
pub fn get_display_name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// Returns the text of `path` without its byte-order mark, and a bar that tracks the bytes read.
/// A byte-order mark overrides `encoding`. With neither, the bytes pass through unchanged.
/// With `is_stream`, a pipe is read through a [`StreamReader`].
pub fn open_text(
    path: &Path,
    encoding: Option<&'static Encoding>,
    is_stream: bool,
) -> Result<(Box<dyn Read>, ProgressBar)> {
    let (source, length): (Box<dyn Read + Send>, _) = if is_stdin(path) {
        (Box::new(io::stdin()), None)
    } else {
        let mut file = File::open(path)?;
        binary::reject_sst_footer(&mut file)?;
        let length = Some(file.metadata()?.len()).filter(|&length| length > 0);
        (Box::new(file), length)
    };
    // A bar would be drawn over the output of a stream.
    let progress_bar =
        if is_stream { ProgressBar::hidden() } else { progress::create_byte_bar(length) };
    let source: Box<dyn Read> = match is_stream && length.is_none() {
        true => Box::new(StreamReader::spawn(source)?),
        false => source,
    };
    let mut source: Box<dyn Read> = Box::new(progress_bar.wrap_read(source));
    let mut head = read_head(&mut source)?;
    if head.starts_with(&GZIP_SIGNATURE) {
        source = Box::new(MultiGzDecoder::new(Cursor::new(head).chain(source)));
        head = read_head(&mut source)?;
    }
    binary::reject_known_type(&head, path)?;
    let (encoding, bom_length) = match Encoding::for_bom(&head) {
        Some((marked, length)) if marked == UTF_8 && encoding.is_none() => (None, length),
        Some((marked, length)) => (Some(marked), length),
        None => (encoding, 0),
    };
    let source = Cursor::new(head.split_off(bom_length)).chain(source);
    Ok(match encoding {
        Some(encoding) => (Box::new(Transcoder::new(source, encoding)), progress_bar),
        None => (Box::new(source), progress_bar),
    })
}

/// A pause ends the head once it has a whole line.
fn read_head(source: impl Read) -> io::Result<Vec<u8>> {
    let (mut head, mut source) = (Vec::new(), source.take(SIGNATURE_BYTES));
    loop {
        match source.read_to_end(&mut head) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if !has_line_end(&head) => {}
            _ => return Ok(head),
        }
    }
}
