//! Recovers a store from a crash image and checks the durability guarantees.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::prelude::*;
use tamis::{DEFAULT_KEYSPACE, Db, Options};
use tamis_tests::disk::{Call, CrashOutcome, Disk, Image};

use super::reading::read_contents;
use super::{FailureContext, STORE_PATH, StoreContents, with_disk};

/// A call and the file type of its path.
pub type FileOperation = (Call, String);

pub fn classify_operation(call: Call, path: &Path) -> FileOperation {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (call, name.trim_matches(|c: char| c.is_ascii_digit() || c == '-').to_owned())
}

/// Records the disk image after each mutating call.
pub fn record_images(disk: &Disk) -> Arc<Mutex<Vec<(FileOperation, Image)>>> {
    let images = Arc::new(Mutex::new(Vec::new()));
    let recorded = images.clone();
    disk.set_observer(move |call, path, image| {
        if call.is_mutating() {
            recorded.lock().push((classify_operation(call, path), image.clone()));
        }
    });
    images
}

pub struct RecoveryChecker {
    pub options: Options,
    /// Every key that was ever written.
    pub keys: Vec<Vec<u8>>,
    pub rng: StdRng,
    /// The number of simulated power losses, by the preceding operation.
    pub power_losses: BTreeMap<FileOperation, usize>,
}

impl RecoveryChecker {
    pub fn new(options: &Options, keys: Vec<Vec<u8>>, seed: u64) -> Self {
        let rng = StdRng::seed_from_u64(seed);
        Self { options: options.clone(), keys, rng, power_losses: BTreeMap::new() }
    }

    /// Opens the store, which must hold one of the `allowed` states.
    pub fn open(&self, disk: &Disk, allowed: &[StoreContents]) -> (Db, StoreContents) {
        let db = Db::open(STORE_PATH, with_disk(disk, &self.options)).unwrap();
        let found = read_contents(&db, &self.keys);
        assert!(
            allowed.contains(&found),
            "the contents match none of {} allowed states",
            allowed.len()
        );
        (db, found)
    }

    pub fn random_crash_outcomes(&mut self) -> (CrashOutcome, CrashOutcome) {
        [(); 2].map(|()| *CrashOutcome::ALL.choose(&mut self.rng).unwrap()).into()
    }

    /// Simulates a power loss after `operation` and checks recovery. Returns the image before
    /// recovery.
    pub fn check_power_loss(
        &mut self,
        (operation, image): &(FileOperation, Image),
        (data, names): (CrashOutcome, CrashOutcome),
        allowed: &[StoreContents],
    ) -> Image {
        let _context = FailureContext(format!(
            "power lost after {operation:?}: data {data:?}, names {names:?}"
        ));
        *self.power_losses.entry(operation.clone()).or_default() += 1;
        let recovered_image = image.after_power_loss(data, names, &mut self.rng);
        self.open(&recovered_image.clone().into(), allowed);
        recovered_image
    }

    /// Recovers, syncs, writes and closes, simulating a power loss after about one in `stride`
    /// calls. Before the sync any state in `durable` is valid; after it, no recovered write may be
    /// lost.
    pub fn check_interrupted_recovery(
        &mut self,
        image: Image,
        allowed: &[StoreContents],
        durable: &[StoreContents],
        stride: u32,
    ) {
        let _context = FailureContext("while recovering".into());
        let disk = Disk::from(image);
        let images = record_images(&disk);
        let (db, found) = self.open(&disk, allowed);
        db.sync().unwrap();
        let recovering = std::mem::take(&mut *images.lock());
        let mut written = found.clone();
        written.get_mut(DEFAULT_KEYSPACE).unwrap().insert(b"recovered".into(), b"yes".into());
        let synced = ((Call::Sync, "recovered".into()), disk.image());
        db.put("recovered", "yes").unwrap();
        db.settle().unwrap();
        db.close().unwrap();
        let closing = std::mem::take(&mut *images.lock());

        let report = tamis::verify(STORE_PATH, with_disk(&disk, &self.options)).unwrap();
        assert!(report.is_sound(), "{report:?}");
        let states_after_sync = [found, written];
        self.check_power_loss(
            &synced,
            (CrashOutcome::Dropped, CrashOutcome::Dropped),
            &states_after_sync[..1],
        );
        for (images, allowed) in [(recovering, durable), (closing, &states_after_sync)] {
            for crash_point in &images {
                if self.rng.random_ratio(1, stride) {
                    let outcomes = self.random_crash_outcomes();
                    self.check_power_loss(crash_point, outcomes, allowed);
                }
            }
        }
    }
}
