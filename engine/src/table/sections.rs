//! The part of a table after the blocks: tagged sections, section directory, footer and trailer.

use std::ops::Range;
use std::path::Path;

use bytes::{Buf, BufMut, Bytes};

use crate::base::error::{Error, Result};
use crate::fs::chunked_writer::{ChunkedWriter, MAX_FILE_BYTES};
use crate::fs::immutable_file::{ImmutableFile, PAGE_BYTES};

pub(super) type SectionTag = [u8; 4];
pub(super) const FENCES: SectionTag = *b"FENC";
pub(super) const OFFSETS: SectionTag = *b"OFFS";
pub(super) const TOP_INDEX: SectionTag = *b"TOPI";
pub(super) const PROPERTIES: SectionTag = *b"SUMM";
pub(super) const RECOVERY_METADATA: SectionTag = *b"ORIG";

const MAGIC: &[u8; 8] = b"TamisTbl";
const FORMAT_VERSION: u32 = 2;
/// A section's tag, checksum and length.
const DIRECTORY_ENTRY_BYTES: usize = 16;
/// The identity, the section count, and a checksum of the directory and those two fields.
const FOOTER_BYTES: usize = 16;
/// The format version, its checksum and the magic number. All format versions end with this
/// trailer, which distinguishes a newer table from a corrupt one.
const TRAILER_BYTES: usize = 16;

/// Writes `sections`, the directory, the footer and the trailer. Returns the footer checksum, which
/// depends on every section.
pub(super) fn write_sections(
    out: &mut ChunkedWriter,
    identity: u64,
    sections: &[(SectionTag, Vec<u8>)],
) -> Result<u32> {
    let mut tail = Vec::new();
    for (tag, bytes) in sections {
        out.append(bytes)?;
        tail.put_slice(tag);
        tail.put_u32_le(crc32fast::hash(bytes));
        tail.put_u64_le(bytes.len() as u64);
    }
    tail.put_u64_le(identity);
    tail.put_u32_le(sections.len() as u32);
    let checksum = crc32fast::hash(&tail);
    tail.put_u32_le(checksum);
    tail.put_u32_le(FORMAT_VERSION);
    tail.put_u32_le(crc32fast::hash(&FORMAT_VERSION.to_le_bytes()));
    tail.put_slice(MAGIC);
    out.append(&tail)?;
    Ok(checksum)
}

struct Section {
    tag: SectionTag,
    checksum: u32,
    range: Range<u32>,
}

/// The verified footer and directory of a file.
pub(super) struct SectionDirectory {
    sections: Box<[Section]>,
    /// The end of the blocks, which start at offset 0.
    pub blocks_end: usize,
    pub identity: u64,
    pub checksum: u32,
    pub version: u32,
}

/// The last bytes of a file. They usually hold all the sections that opening it needs.
pub(super) fn get_tail_range(file: &ImmutableFile) -> Range<usize> {
    file.len().saturating_sub(PAGE_BYTES)..file.len()
}

impl SectionDirectory {
    /// Also returns the bytes of [`get_tail_range`].
    pub fn read(file: &ImmutableFile, expected_identity: Option<u64>) -> Result<(Self, Bytes)> {
        let corruption_error =
            |offset: usize, reason: String| Error::corrupt(file.path(), offset as u64, reason);
        let (file_bytes, tail) = (file.len(), file.read_range(get_tail_range(file))?);
        const MIN_BYTES: usize = FOOTER_BYTES + TRAILER_BYTES;
        let Some((before_footer, end)) = tail.split_last_chunk::<MIN_BYTES>() else {
            let reason =
                format!("table too small: expected at least {MIN_BYTES} bytes, found {file_bytes}");
            return Err(corruption_error(0, reason));
        };
        let (footer_start, (mut footer, trailer)) =
            (file_bytes - MIN_BYTES, end.split_at(FOOTER_BYTES));
        let version = check_trailer(trailer, file.path(), (footer_start + FOOTER_BYTES) as u64)?;
        if file_bytes as u64 > MAX_FILE_BYTES {
            let reason = format!(
                "table too large: expected at most {MAX_FILE_BYTES} bytes, found {file_bytes}"
            );
            return Err(corruption_error(0, reason));
        }

        let (identity, section_count) = (footer.get_u64_le(), footer.get_u32_le() as usize);
        let checksum = footer.get_u32_le();
        let max_count = before_footer.len() / DIRECTORY_ENTRY_BYTES;
        if section_count > max_count {
            let reason = format!(
                "invalid section count: expected at most {max_count}, found {section_count}"
            );
            return Err(corruption_error(footer_start, reason));
        }
        let directory_bytes = section_count * DIRECTORY_ENTRY_BYTES;
        let directory = &tail[before_footer.len() - directory_bytes..];
        verify_checksum(
            &directory[..directory_bytes + FOOTER_BYTES - size_of_val(&checksum)],
            checksum,
        )
        .map_err(|reason| corruption_error(footer_start, format!("footer {reason}")))?;
        if let Some(expected) = expected_identity.filter(|&expected| expected != identity) {
            let reason =
                format!("table identity mismatch: expected {expected:#x}, found {identity:#x}");
            return Err(corruption_error(footer_start, reason));
        }

        let (mut sections, mut end) =
            (Vec::with_capacity(section_count), footer_start - directory_bytes);
        for mut entry in directory[..directory_bytes].rchunks(DIRECTORY_ENTRY_BYTES) {
            let tag = entry.get_u32().to_be_bytes();
            let (checksum, len) = (entry.get_u32_le(), entry.get_u64_le());
            if len > end as u64 {
                let name = tag.escape_ascii();
                let reason =
                    format!("section {name} too large: expected at most {end} bytes, found {len}");
                return Err(corruption_error(end, reason));
            }
            let start = end - len as usize;
            sections.push(Section { tag, checksum, range: start as u32..end as u32 });
            end = start;
        }
        Ok((Self { sections: sections.into(), blocks_end: end, identity, checksum, version }, tail))
    }

    pub fn tags(&self) -> impl Iterator<Item = SectionTag> {
        self.sections.iter().map(|section| section.tag)
    }

    /// `None` if there is no such section.
    pub fn get_len(&self, tag: SectionTag) -> Option<usize> {
        self.find_section(tag).map(|section| section.range.len())
    }

    fn find_section(&self, tag: SectionTag) -> Option<&Section> {
        self.sections.iter().find(|section| section.tag == tag)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.sections)
    }
}

/// Reads and verifies sections.
pub(super) struct SectionReader<'a> {
    pub file: &'a ImmutableFile,
    pub directory: &'a SectionDirectory,
    /// The last bytes of the file, if they have been read already.
    pub tail: Bytes,
}

impl SectionReader<'_> {
    pub fn read(&self, tag: SectionTag) -> Result<Bytes> {
        let section = self.directory.find_section(tag);
        let section = section.ok_or_else(|| self.create_error(tag, "is missing"))?;
        let range = section.range.start as usize..section.range.end as usize;
        let bytes = match range.start.checked_sub(self.file.len() - self.tail.len()) {
            Some(start) => self.tail.slice(start..start + range.len()),
            None => {
                self.file.read_ahead(range.clone());
                self.file.read_range(range)?
            }
        };
        verify_checksum(&bytes, section.checksum)
            .map_err(|reason| self.create_error(tag, &reason))?;
        Ok(bytes)
    }

    /// Reads a section and passes it to `decode`, which returns `None` if it is malformed.
    pub fn decode<T>(&self, tag: SectionTag, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
        decode(&self.read(tag)?).ok_or_else(|| self.create_error(tag, "is malformed"))
    }

    fn create_error(&self, tag: SectionTag, problem: &str) -> Error {
        let section = self.directory.find_section(tag);
        let offset = section.map_or(self.directory.blocks_end as u64, |s| s.range.start.into());
        Error::corrupt(
            self.file.path(),
            offset,
            format!("section {} {problem}", tag.escape_ascii()),
        )
    }
}

/// Returns a description of the mismatch unless the CRC-32 of `bytes` is `expected`.
fn verify_checksum(bytes: &[u8], expected: u32) -> Result<(), String> {
    match crc32fast::hash(bytes) {
        found if found == expected => Ok(()),
        found => Err(format!("checksum mismatch: expected {expected:#x}, found {found:#x}")),
    }
}

/// Returns the format version.
fn check_trailer(mut trailer: &[u8], path: &Path, offset: u64) -> Result<u32> {
    let corruption_error = |reason: String| Error::corrupt(path, offset, reason);
    let (found, checksum) = (trailer.get_u32_le(), trailer.get_u32_le());
    if trailer != MAGIC {
        let (expected, found) = (MAGIC.escape_ascii(), trailer.escape_ascii());
        let reason = format!("table magic mismatch: expected {expected}, found {found}");
        return Err(corruption_error(reason));
    }
    verify_checksum(&found.to_le_bytes(), checksum)
        .map_err(|reason| corruption_error(format!("format version {reason}")))?;
    if found == 0 {
        let reason = format!("invalid format version: expected at least 1, found {found}");
        return Err(corruption_error(reason));
    }
    if found > FORMAT_VERSION {
        return Err(Error::NewerFormat { path: path.to_owned(), found, supported: FORMAT_VERSION });
    }
    Ok(found)
}
