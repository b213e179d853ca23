use std::assert_matches;

use tempfile::TempDir;

use super::{BlobReader, BlobWriter};
use crate::base::compression::Compression;
use crate::base::envelope::BlobPointer;
use crate::base::error::Error;
use crate::base::options::{Options, ReadMode};
use crate::fs::Access;
use crate::fs::directory::Directory;
use crate::fs::file_name::FileName;

const NAME: FileName = FileName::Blob(7);

struct BlobFixture {
    directory: Directory,
    values: [Vec<u8>; 3],
    pointers: [BlobPointer; 3],
    _root: TempDir,
}

impl BlobFixture {
    /// Writes a compressible value, an incompressible one, and one of a single byte.
    fn new(compression: Compression, read_mode: ReadMode) -> Self {
        let root = tempfile::tempdir().unwrap();
        let options = Options::default().read_mode(read_mode);
        let directory = Directory::open(root.path(), &options).unwrap();
        let values = [vec![1; 300], (0..=255).collect(), vec![2]];
        let mut writer =
            BlobWriter::create(&*directory.fs, &directory.path(NAME), 7, 99, 128).unwrap();
        let pointers = values.each_ref().map(|value| writer.add_value(value, compression).unwrap());
        writer.finish().unwrap();
        Self { directory, values, pointers, _root: root }
    }

    fn open_reader(&self) -> BlobReader {
        BlobReader::new(self.directory.open_immutable(NAME, Access::Random).unwrap())
    }
}

#[test]
fn values_round_trip_and_only_compressible_ones_shrink() {
    for read_mode in [ReadMode::Mmap, ReadMode::Pread] {
        for compression in [Compression::None, Compression::Lz4] {
            let fixture = BlobFixture::new(compression, read_mode);
            let reader = fixture.open_reader();
            assert_eq!(fixture.pointers.map(|p| reader.read_value(p).unwrap()), fixture.values);
            let are_compressed = fixture.pointers.map(|p| p.stored_bytes < p.value_bytes);
            assert_eq!(are_compressed, [compression == Compression::Lz4, false, false]);
            assert!(reader.verify().is_ok() && reader.read_identity().unwrap() == 99);
        }
    }
}

#[test]
fn bit_flip_in_any_byte_fails_verification_and_only_its_own_value() {
    let fixture = BlobFixture::new(Compression::Lz4, ReadMode::Pread);
    let original = fixture.directory.read_file(NAME).unwrap();
    for offset in 0..original.len() as u32 {
        let mut bytes = original.clone();
        bytes[offset as usize] ^= 1 << (offset % 8);
        std::fs::write(fixture.directory.path(NAME), bytes).unwrap();
        let reader = fixture.open_reader();
        assert_matches!(reader.verify(), Err(Error::Corrupt { .. }), "offset {offset}");
        for pointer in fixture.pointers {
            let is_flipped =
                (pointer.offset..pointer.offset + pointer.stored_bytes).contains(&offset);
            let results = [reader.read_value(pointer), reader.get_value(pointer)];
            assert_eq!(results.map(|result| result.is_err()), [is_flipped; 2], "offset {offset}");
        }
    }
}

#[test]
fn pointer_with_wrong_length_or_offset_is_corrupt() {
    let fixture = BlobFixture::new(Compression::Lz4, ReadMode::Mmap);
    let (reader, pointer) = (fixture.open_reader(), fixture.pointers[0]);
    let wrong_lengths =
        [0, 299, 301, u32::MAX].map(|value_bytes| BlobPointer { value_bytes, ..pointer });
    for forged in wrong_lengths.into_iter().chain([BlobPointer { offset: u32::MAX, ..pointer }]) {
        assert_matches!(reader.get_value(forged), Err(Error::Corrupt { .. }), "{forged:?}");
    }
}
