//! A `Read` adapter for the strict mode of `encoding_rs`.
//!
//! Lossy decoding would map distinct malformed keys to the same U+FFFD key.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding};

const OUTPUT_BUFFER_BYTES: usize = 32 << 10;

/// Yields UTF-8 up to the first malformed sequence of the source, and then an error.
pub struct Transcoder<R> {
    source: BufReader<R>,
    decoder: Decoder,
    output: Vec<u8>,
    unread: Range<usize>,
    is_finished: bool,
    is_malformed: bool,
}

impl<R: Read> Transcoder<R> {
    /// Decodes `source`, which has no byte-order mark, from `encoding`.
    pub fn new(source: R, encoding: &'static Encoding) -> Self {
        Self {
            source: BufReader::new(source),
            decoder: encoding.new_decoder_without_bom_handling(),
            output: vec![0; OUTPUT_BUFFER_BYTES],
            unread: 0..0,
            is_finished: false,
            is_malformed: false,
        }
    }
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            if self.is_malformed {
                let message = format!("not valid {}", self.decoder.encoding().name());
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
            if self.is_finished {
                return Ok(0);
            }
            let input = self.source.fill_buf()?;
            self.is_finished = input.is_empty();
            let (result, bytes_read, bytes_written) = (self.decoder)
                .decode_to_utf8_without_replacement(input, &mut self.output, self.is_finished);
            self.source.consume(bytes_read);
            self.is_malformed = matches!(result, DecoderResult::Malformed(..));
            self.unread = 0..bytes_written;
        }
        let length = (&self.output[self.unread.clone()]).read(buffer)?;
        self.unread.start += length;
        Ok(length)
    }
}
