//! Splits a stream at LF, CRLF or CR without copying, and counts lines.

use std::io::{self, Read};
use std::ops::Range;

use anyhow::{Result, bail};

use super::comments::CommentFilter;
use super::stream::has_line_end;
use crate::display::format_count;

/// Large enough to amortize system calls, and small enough to stay in the CPU cache.
const BUFFER_BYTES: usize = 128 << 10;
/// Starts a line in the middle of the stream where files were concatenated.
pub const UTF8_BOM: &[u8] = "\u{feff}".as_bytes();

/// A buffered reader of lines.
pub struct LineReader<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    unread: Range<usize>,
    is_exhausted: bool,
    /// Whether the last read ended because a stream had no data.
    is_paused: bool,
    /// Called before each wait for such a stream.
    pub pause_handler: Option<Box<dyn FnMut() -> Result<()> + 'a>>,
    /// Reported after the complete lines before it, so that `line_number` locates it.
    pending_error: Option<io::Error>,
    max_line_bytes: usize,
    limit_name: &'static str,
    /// Selects the lines that `read_data_line` skips.
    pub comments: CommentFilter,
    /// The 1-based number of the line that was read last.
    pub line_number: u64,
}

/// One line, borrowed from the reader's buffer.
pub struct Line<'a> {
    pub text: &'a [u8],
    /// `text` and its terminator. An unterminated last line gets an LF.
    pub terminated_text: &'a [u8],
    /// Whether a byte-order mark was removed before `text`.
    pub had_bom: bool,
    pub number: u64,
}

/// The offsets of a line in the buffer.
struct LineSpan {
    start: usize,
    text_end: usize,
    end: usize,
}

impl<'a> LineReader<'a> {
    /// Reads `source` with no comment prefix and no limit on the line length.
    pub fn new(source: impl Read + 'a) -> Self {
        Self {
            source: Box::new(source),
            buffer: Vec::new(),
            unread: 0..0,
            is_exhausted: false,
            is_paused: false,
            pause_handler: None,
            pending_error: None,
            max_line_bytes: usize::MAX,
            limit_name: "",
            comments: CommentFilter::default(),
            line_number: 0,
        }
    }

    /// Rejects longer lines, which bounds the buffer. The error names `limit_name`.
    pub fn set_line_limit(&mut self, max_line_bytes: u64, limit_name: &'static str) {
        self.max_line_bytes = max_line_bytes.try_into().unwrap_or(usize::MAX);
        self.limit_name = limit_name;
    }

    /// Returns the next bytes without consuming them: at least half a buffer unless the stream ends,
    /// or a whole line if it pauses.
    pub fn peek_bytes(&mut self) -> &[u8] {
        while self.unread.len() < BUFFER_BYTES / 2
            && !self.is_exhausted
            && !(self.is_paused && has_line_end(&self.buffer[self.unread.clone()]))
        {
            self.refill_buffer();
        }
        &self.buffer[self.unread.clone()]
    }

    /// Iterates over the non-blank lines of `peek_bytes`. A truncated last line is omitted unless
    /// it is the only line.
    pub fn peek_lines(&mut self) -> impl Iterator<Item = &[u8]> {
        let bytes = self.peek_bytes();
        let end = memchr::memrchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
        (bytes[..end].split(|byte| matches!(byte, b'\n' | b'\r')))
            .map(|line| line.trim_prefix(UTF8_BOM))
            .filter(|line| !line.trim_ascii().is_empty())
    }

    /// Reads the next line exactly as it is.
    #[inline]
    pub fn read_raw_line(&mut self) -> Result<Option<Line<'_>>> {
        Ok(self.find_next_line()?.map(|span| self.get_line(span, false)))
    }

    /// Reads the next line that is neither empty nor a comment, without any byte-order mark.
    #[inline(always)]
    pub fn read_data_line(&mut self) -> Result<Option<Line<'_>>> {
        while let Some(mut span) = self.find_next_line()? {
            let text = self.buffer[span.start..span.text_end].trim_prefix(UTF8_BOM);
            if !text.is_empty() && !self.comments.skip_line(text) {
                let text_start = span.text_end - text.len();
                let had_bom = std::mem::replace(&mut span.start, text_start) != text_start;
                return Ok(Some(self.get_line(span, had_bom)));
            }
        }
        Ok(None)
    }

    /// Discards up to `line_count` lines.
    pub fn skip_lines(&mut self, line_count: u64) -> Result<()> {
        let last_line_number = self.line_number.saturating_add(line_count);
        while self.line_number < last_line_number && self.find_next_line()?.is_some() {}
        Ok(())
    }

    #[inline(always)]
    fn get_line(&self, span: LineSpan, had_bom: bool) -> Line<'_> {
        let terminated_text = &self.buffer[span.start..span.end];
        let text = &terminated_text[..span.text_end - span.start];
        Line { text, terminated_text, had_bom, number: self.line_number }
    }

    #[inline(always)]
    fn find_next_line(&mut self) -> Result<Option<LineSpan>> {
        self.line_number += 1;
        loop {
            let unread = &self.buffer[self.unread.clone()];
            let length = memchr::memchr2(b'\n', b'\r', unread).unwrap_or(unread.len());
            if length > self.max_line_bytes {
                bail!(
                    "line exceeds {} of {} bytes",
                    self.limit_name,
                    format_count(self.max_line_bytes as u64)
                );
            }
            // A CR at the end of the buffer may be half of a CRLF.
            if length + 1 < unread.len()
                || (length < unread.len() && (self.is_exhausted || unread[length] == b'\n'))
            {
                let (start, text_end) = (self.unread.start, self.unread.start + length);
                let end = text_end + if unread[length..].starts_with(b"\r\n") { 2 } else { 1 };
                self.unread.start = end;
                return Ok(Some(LineSpan { start, text_end, end }));
            }
            if self.is_exhausted {
                return self.pending_error.take().map_or(Ok(None), |error| Err(error.into()));
            }
            if self.is_paused
                && let Some(handler) = &mut self.pause_handler
            {
                handler()?;
            }
            self.refill_buffer();
        }
    }

    #[cold]
    fn refill_buffer(&mut self) {
        self.buffer.drain(..self.unread.start);
        // Doubling keeps the search for the end of a long line linear.
        let bytes_to_limit = self.max_line_bytes.saturating_sub(self.buffer.len());
        let requested_bytes = self.buffer.len().min(bytes_to_limit).max(BUFFER_BYTES);
        let mut source = self.source.by_ref().take(requested_bytes as u64);
        let result = (self.buffer.try_reserve_exact(requested_bytes + 1).map_err(io::Error::from))
            .and_then(|()| source.read_to_end(&mut self.buffer));
        self.is_paused =
            result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.is_exhausted =
            !self.is_paused && !matches!(result, Ok(length) if length == requested_bytes);
        self.pending_error = result.err().filter(|_| !self.is_paused);
        let is_terminated = matches!(self.buffer.last(), None | Some(b'\n' | b'\r'));
        if self.is_exhausted && self.pending_error.is_none() && !is_terminated {
            self.buffer.push(b'\n');
        }
        self.unread = 0..self.buffer.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crlf_across_a_buffer_boundary_is_one_terminator() {
        for length in BUFFER_BYTES - 3..BUFFER_BYTES + 2 {
            let file = [vec![b'a'; length], b"\r\nb\rc".to_vec()].concat();
            let mut lines = LineReader::new(file.as_slice());
            let mut lengths = Vec::new();
            while let Some(line) = lines.read_raw_line().unwrap() {
                lengths.push(line.text.len());
            }
            assert_eq!(lengths, [length, 1, 1]);
        }
    }
}
