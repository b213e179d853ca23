//! A serialized stage, read in place.

use xxhash_rust::xxh3::xxh3_64;

use super::header::{CHECKSUM_BYTES, HEADER_BYTES};
use super::{Stage, StageHeader, StageKind, StageShape};
use crate::error::{Error, Result};
use crate::hash::remix;
use crate::ribbon::Directory;
use crate::simd::{self, Kernel, Lanes};
use crate::{blocked_bloom, bloom};

/// Planes that a query in place tests before it may stop. One absent key in 32 goes on to the rest.
const PLANES_BEFORE_BRANCH: usize = 5;

/// The bytes that [`build_stage`](crate::build_stage) wrote, borrowed at any alignment.
#[derive(Clone, Copy)]
pub struct StoredStage<'a> {
    pub(super) header: StageHeader,
    pub(super) bytes: &'a [u8],
}

impl<'a> StoredStage<'a> {
    /// Reads and checks the header alone. Bytes past the end of the stage are ignored.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        StageHeader::read(bytes)?.attach(bytes)
    }

    /// The header, to [`attach`](StageHeader::attach) to the same bytes later without parsing.
    pub fn header(&self) -> StageHeader {
        self.header
    }

    /// A digest of the salt and of all that the build wrote.
    pub(crate) fn identity(&self) -> u64 {
        self.header.identity
    }

    /// The length of the serialization.
    pub fn stored_bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// The sizes and rates that a load can have.
    pub fn shape(&self) -> StageShape {
        self.header.shape()
    }

    /// Checks and loads as much as fits in `allowed_bytes`: of a ribbon whole planes and the start
    /// of one more, of a Bloom kind all or nothing. With nothing loaded the answer is "maybe".
    pub fn load(&self, allowed_bytes: u64) -> Result<Stage> {
        Stage::maybe().resized(self, allowed_bytes)
    }

    /// Checks every checksum.
    pub fn verify(&self) -> Result<()> {
        self.directory()?;
        (0..self.header.planes.into()).try_for_each(|index| self.plane(index).map(drop))
    }

    /// Appends a serialization with at most the first `planes` planes. It is still the same build.
    pub fn write_planes(&self, planes: u32, output: &mut Vec<u8>) {
        let mut header = self.header;
        if planes < header.planes.into() {
            (header.planes, header.truncation) = (planes as u8, 0);
        }
        self.write_prefix(header, output);
    }

    /// Appends as much as fits in `allowed_bytes`: of a ribbon whole planes and the start of one
    /// more, of a Bloom kind all or nothing. The header and directory are written even if they do
    /// not fit. It is still the same build.
    ///
    /// # Errors
    /// If the plane to be truncated is corrupt, because the part that is kept gets a new checksum.
    pub fn write_within(&self, allowed_bytes: u64, output: &mut Vec<u8>) -> Result<()> {
        let create_header = |planes, truncation| StageHeader { planes, truncation, ..self.header };
        let fits = |header: &StageHeader| header.stored_bytes() <= allowed_bytes;
        if fits(&self.header) {
            self.write_prefix(self.header, output);
            return Ok(());
        }
        let whole_planes =
            (0..self.header.planes).rfind(|&planes| fits(&create_header(planes, 0))).unwrap_or(0);
        let can_truncate = self.header.kind == StageKind::Ribbon && self.header.planes > 0;
        match (1..=u8::MAX)
            .map(|truncation| create_header(whole_planes + 1, truncation))
            .find(|header| can_truncate && fits(header))
        {
            None => self.write_prefix(create_header(whole_planes, 0), output),
            Some(header) => {
                self.plane(whole_planes.into())?;
                let plane_offset =
                    output.len() + header.section_offset(header.planes.into()) as usize;
                self.write_prefix(header, output);
                output.truncate(output.len() - CHECKSUM_BYTES);
                output.extend(
                    header.checksum(header.planes.into(), xxh3_64(&output[plane_offset..])),
                );
            }
        }
        Ok(())
    }

    /// Appends `header` and as many of the stored bytes as it specifies.
    fn write_prefix(&self, header: StageHeader, output: &mut Vec<u8>) {
        header.write(output);
        output.extend_from_slice(&self.bytes[HEADER_BYTES..header.stored_bytes() as usize]);
    }

    /// Queries all stored planes in place. False only if `hash` was not in the build.
    ///
    /// No checksum is read: [`verify`](Self::verify) once, unless the bytes are already protected.
    /// Corrupt bytes can give wrong results, though never a panic.
    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        simd::run(InPlaceQuery(self, hash))
    }

    #[inline(always)]
    fn read_section_unchecked(&self, section: usize) -> &'a [u8] {
        let offset = |section| self.header.section_offset(section) as usize;
        &self.bytes[offset(section)..offset(section + 1) - CHECKSUM_BYTES]
    }

    fn read_section(&self, section: usize) -> Option<&'a [u8]> {
        let contents = self.read_section_unchecked(section);
        let after = &self.bytes[self.header.section_offset(section) as usize + contents.len()..];
        after.starts_with(&self.header.checksum(section, xxh3_64(contents))).then_some(contents)
    }

    pub(super) fn directory(&self) -> Result<&'a [u8]> {
        let StageHeader { kind, planes, depth, plane_bytes, .. } = self.header;
        let is_used = kind == StageKind::Ribbon && planes > 0;
        self.read_section(0)
            .filter(|bytes| {
                !is_used
                    || Directory::new(bytes, depth.into()).is_consistent_with(plane_bytes as usize)
            })
            .ok_or(Error::Corrupt("directory"))
    }

    pub(super) fn plane(&self, index: usize) -> Result<&'a [u8]> {
        self.read_section(index + 1).ok_or(Error::CorruptPlane(index as u32))
    }
}

/// A query of serialized bytes.
struct InPlaceQuery<'a>(&'a StoredStage<'a>, u64);

impl Kernel for InPlaceQuery<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<L: Lanes>(self) -> bool {
        let Self(stored, hash) = self;
        let StageHeader { kind, planes, depth, keys, salt, plane_bytes, .. } = stored.header;
        let mixed = remix(hash, salt);
        match kind {
            _ if planes == 0 => keys > 0,
            StageKind::Bloom => bloom::contains(stored.read_section_unchecked(1), depth, mixed),
            StageKind::BlockedBloom => {
                blocked_bloom::contains::<L>(stored.read_section_unchecked(1).as_chunks().0, mixed)
            }
            StageKind::Ribbon => {
                let equation =
                    Directory::new(stored.read_section_unchecked(0), depth.into()).locate(mixed);
                // A window that reaches past a truncated plane finds no bytes.
                let end = stored.bytes.len() - CHECKSUM_BYTES;
                let sections = &stored.bytes[stored.header.section_offset(1) as usize..end];
                let mut holds = true;
                for plane in 0..usize::from(planes) {
                    if plane == PLANES_BEFORE_BRANCH && !holds {
                        break;
                    }
                    let offset = plane * (plane_bytes as usize + CHECKSUM_BYTES);
                    holds &= equation.holds_in(&sections[offset..], plane);
                }
                holds
            }
        }
    }
}

impl std::fmt::Debug for StoredStage<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("StoredStage").field(&self.shape()).finish()
    }
}
