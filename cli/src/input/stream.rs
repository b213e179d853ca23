//! A `Read` adapter that reports when a slow pipe has no data, so that output need not wait for more.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// The default capacity of a Linux pipe.
const BLOCK_BYTES: usize = 64 << 10;
const MAX_QUEUED_BLOCKS: usize = 4;
/// No pause is reported for this long after the first byte, so that the format is detected from
/// many lines unless they arrive slowly.
const DETECTION_TIME: Duration = Duration::from_millis(100);
/// The timeout doubles within this range during a pause, so a caller can simply repeat its read.
const MIN_TIMEOUT: Duration = Duration::from_millis(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(1);

/// A read fails with [`ErrorKind::WouldBlock`] while the source has no data, and can be repeated.
pub struct StreamReader {
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    detection_deadline: Option<Instant>,
    timeout: Duration,
}

impl StreamReader {
    /// Reads `source` on a thread that ends with the source or with the process.
    pub fn spawn(mut source: impl Read + Send + 'static) -> io::Result<Self> {
        let (sender, blocks) = mpsc::sync_channel(MAX_QUEUED_BLOCKS);
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; BLOCK_BYTES];
            loop {
                match source.read(&mut buffer) {
                    Ok(0) => return,
                    Ok(length) if sender.send(Ok(buffer[..length].to_vec())).is_ok() => {}
                    Ok(_) => return,
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    // Its kind could be taken for a pause.
                    Err(error) => return drop(sender.send(Err(io::Error::other(error)))),
                }
            }
        })?;
        Ok(Self {
            blocks,
            block: Cursor::default(),
            detection_deadline: None,
            timeout: Duration::ZERO,
        })
    }
}

impl Read for StreamReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 {
            let remaining =
                self.detection_deadline.map(|time| time.saturating_duration_since(Instant::now()));
            match self.blocks.recv_timeout(self.timeout.max(remaining.unwrap_or(MAX_TIMEOUT))) {
                Ok(block) => (self.block, self.timeout) = (Cursor::new(block?), Duration::ZERO),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
                Err(RecvTimeoutError::Timeout) => {
                    self.timeout = (2 * self.timeout).clamp(MIN_TIMEOUT, MAX_TIMEOUT);
                    return Err(ErrorKind::WouldBlock.into());
                }
            }
            self.detection_deadline.get_or_insert_with(|| Instant::now() + DETECTION_TIME);
        }
        self.block.read(buffer)
    }
}

/// Whether `bytes` hold the end of a line.
pub fn has_line_end(bytes: &[u8]) -> bool {
    memchr::memchr2(b'\n', b'\r', bytes).is_some()
}
