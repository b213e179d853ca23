//! Rejects binary file types, and names the command that converts each to text.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use infer::archive;

/// The last 8 bytes, little-endian, of a RocksDB block-based table and of a LevelDB table.
const SST_MAGIC_NUMBERS: [u64; 2] = [0x88e2_41b7_85f4_cff7, 0xdb47_7524_8b80_fb57];
const SST_ERROR: &str = "expected text, got an SST file of RocksDB or LevelDB; dump its database \
     with `ldb --db=DIRECTORY dump --hex | tamis load DB -`";

type SignatureMatcher = fn(&[u8]) -> bool;

/// The signature, the name, and a command that writes the contents to standard output.
const ARCHIVE_TYPES: [(SignatureMatcher, &str, &str); 7] = [
    (archive::is_zip, "a zip archive", "unzip -p"),
    (archive::is_zst, "zstd-compressed data", "zstd -dc"),
    (archive::is_xz, "xz-compressed data", "xz -dc"),
    (archive::is_bz2, "bzip2-compressed data", "bzip2 -dc"),
    (archive::is_lz4, "LZ4-compressed data", "lz4 -dc"),
    (archive::is_7z, "a 7z archive", "7z e -so"),
    (archive::is_tar, "a tar archive", "tar -xOf"),
];

/// Fails if `head`, the first bytes of `path`, belong to a known binary type.
pub fn reject_known_type(head: &[u8], path: &Path) -> Result<()> {
    // Some signatures are printable, such as `BZh`, and can also start a key.
    let is_utf8 = str::from_utf8(head).err().is_none_or(|error| error.error_len().is_none());
    if is_utf8 && !head.contains(&0) {
        return Ok(());
    }
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    ensure!(extension != "sst", SST_ERROR);
    if archive::is_zip(head) && (extension == "xlsx" || extension == "ods") {
        bail!("expected text, got a spreadsheet workbook; save it as CSV");
    }
    if let Some((_, name, command)) = ARCHIVE_TYPES.iter().find(|(matches, ..)| matches(head)) {
        bail!("expected text, got {name}; pipe it in, as in `{command} FILE | tamis load DB -`");
    }
    Ok(())
}

/// Fails if `file` is an SST file, whose only signature is its footer. Keeps the read position.
pub fn reject_sst_footer(file: &mut File) -> Result<()> {
    let (metadata, mut footer) = (file.metadata()?, [0; 8]);
    if metadata.is_file() && metadata.len() >= footer.len() as u64 {
        let position = file.stream_position()?;
        let has_footer = file.seek(SeekFrom::End(-8)).and_then(|_| file.read_exact(&mut footer));
        file.seek(SeekFrom::Start(position))?;
        let is_sst = has_footer.is_ok() && SST_MAGIC_NUMBERS.contains(&u64::from_le_bytes(footer));
        ensure!(!is_sst, SST_ERROR);
    }
    Ok(())
}
