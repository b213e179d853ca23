//! Injects a fault at each file system call of a script.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use tamis::{DEFAULT_KEYSPACE, Db, Durability, Error, Options, Snapshot};
use tamis_tests::disk::{Call, Disk, FAULT_ERROR_KIND, Fault};

use crate::support::option_sets::option_sets;
use crate::support::reading::{collect_keys, read_contents, to_owned_entry};
use crate::support::recovery::{FileOperation, RecoveryChecker, classify_operation};
use crate::support::script::{Script, Step, Write, empty_contents};
use crate::support::{EMFILE, Entries, FailureContext, STORE_PATH, key, select_size, with_disk};

type ErrorFactory = fn() -> io::Error;

const DEVICE_ERROR: ErrorFactory = || FAULT_ERROR_KIND.into();
/// The store retries these two, unless a sync fails with them.
const NO_SPACE_ERROR: ErrorFactory = || ErrorKind::StorageFull.into();
const NO_DESCRIPTOR_ERROR: ErrorFactory = || io::Error::from_raw_os_error(EMFILE);

/// A script's progress, as indexes into its history.
#[derive(Default)]
struct Progress {
    durable: usize,
    returned: usize,
    started: usize,
    db: Option<Db>,
    /// Taken before the last started step.
    snapshot: Option<Snapshot>,
}

impl Progress {
    /// Calls `settle` after each step to make the order of calls reproducible.
    fn run(&mut self, script: &Script, options: &Options, sync: bool) -> tamis::Result<()> {
        self.db = Some(Db::open(STORE_PATH, options.clone())?);
        for step in &script.steps {
            self.started += 1;
            self.snapshot = self.db.as_ref().map(Db::snapshot);
            step.run(&mut self.db, options, &script.history[self.returned])?;
            self.returned = self.started;
            if sync || step.is_durability_barrier() {
                self.durable = self.started;
            }
            self.db.as_ref().unwrap().settle()?;
        }
        Ok(())
    }
}

/// Returns the operation that failed, or `None` if the script ended before `fault` triggered.
fn check_fault(
    script: &Script,
    checker: &mut RecoveryChecker,
    sync: bool,
    fault: Fault,
    create_error: ErrorFactory,
) -> Option<FileOperation> {
    let disk = Disk::default();
    disk.set_fault(Some(fault));
    disk.set_fault_error(create_error);
    let error_kind = create_error().kind();
    let mut progress = Progress::default();
    let outcome = progress.run(script, &with_disk(&disk, &checker.options), sync);
    let Progress { durable, returned, started, db, snapshot } = progress;
    let _context = FailureContext(format!(
        "{fault:?} hit {:?} in step {started}: {outcome:?}",
        disk.failed_call()
    ));
    let mut states = script.history[..=started].to_vec();
    let mut returned = returned..=started;
    if let Err(error) = &outcome {
        assert_eq!(error.io_kind(), Some(error_kind), "the error must preserve the I/O error kind");
    }
    if let Some(snapshot) = snapshot {
        let found: Entries = snapshot.iter().map(|entry| to_owned_entry(entry.unwrap())).collect();
        assert!(found == states[started - 1][DEFAULT_KEYSPACE], "a snapshot changed");
    }
    if let Some(db) = db {
        let mut visible = read_contents(&db, &checker.keys);
        assert!(states[returned.clone()].contains(&visible), "reads match no allowed state");
        let failed =
            disk.failed_call().map(|(call, path)| (call, path.starts_with(STORE_PATH), path));
        let is_retryable = error_kind != FAULT_ERROR_KIND
            && failed.as_ref().is_some_and(|(call, _, path)| {
                !matches!(call, Call::Sync | Call::SyncDir)
                    && !(*call == Call::Rename && path.ends_with("MANIFEST"))
            });
        let result = db.put("after the fault", "");
        assert!(result.is_ok() || !is_retryable || fault.is_persistent, "{result:?}");
        match result {
            Ok(()) => {
                if let Some((
                    Call::Write | Call::Reserve | Call::Sync | Call::SyncDir,
                    true,
                    path,
                )) = failed.filter(|_| !is_retryable)
                {
                    let (_, kind) = classify_operation(Call::Write, &path);
                    let non_data_files = [".filter.tmp", ".range.tmp", "WEIGHTS.tmp"];
                    assert!(
                        non_data_files.contains(&&*kind),
                        "the store accepted a write after a failure on {kind}"
                    );
                }
                visible.get_mut(DEFAULT_KEYSPACE).unwrap().insert("after the fault".into(), vec![]);
                states.push(visible);
                returned = started + 1..=started + 1;
            }
            Err(error @ Error::Halted(_)) => assert_eq!(error.io_kind(), Some(error_kind)),
            Err(error) => {
                // This write triggered the fault, so it may or may not be in the log.
                assert_eq!(error.io_kind(), Some(error_kind));
                visible.get_mut(DEFAULT_KEYSPACE).unwrap().insert("after the fault".into(), vec![]);
                states.push(visible);
                returned = *returned.start()..=started + 1;
            }
        }
        if let Err(error) = db.close() {
            assert_eq!(error.io_kind(), Some(error_kind));
        }
    }
    let (call, path) = disk.failed_call()?;
    let durable = &states[if sync { *returned.start() } else { durable }..];
    let outcomes = checker.random_crash_outcomes();
    checker.check_power_loss(&(classify_operation(call, &path), disk.image()), outcomes, durable);
    checker.check_interrupted_recovery(disk.image(), &states[returned], durable, 30);
    Some(classify_operation(call, &path))
}

fn check_fault_at_every_call(is_persistent: bool, create_error: ErrorFactory, stride: usize) {
    let (mut faults, mut operations) = (0, BTreeSet::new());
    for (number, durability) in [Durability::Sync, Durability::Buffered].into_iter().enumerate() {
        let script = Script::new(number as u64);
        let options = option_sets()[9 * number].clone().durability(durability);
        let mut checker = RecoveryChecker::new(&options, collect_keys(&script.history), 0);
        for takes_effect in [false, true] {
            let first = select_size(3 * u64::from(takes_effect) + 7 * u64::from(is_persistent), 0);
            for successful_calls in (first..).step_by(select_size(stride, 1)) {
                let fault = Fault { successful_calls, is_persistent, takes_effect };
                let sync = durability == Durability::Sync;
                let Some(operation) = check_fault(&script, &mut checker, sync, fault, create_error)
                else {
                    break;
                };
                operations.insert(operation);
                faults += 1;
            }
        }
    }
    println!("{faults} faults, persistent: {is_persistent}, in {operations:?}");
    let calls: BTreeSet<_> = operations.iter().map(|(call, _)| call).collect();
    assert!(calls.len() >= select_size(6, 12), "only {calls:?} failed");
}

#[test]
fn transient_fault_at_each_call_loses_no_data() {
    check_fault_at_every_call(false, DEVICE_ERROR, 19);
}

#[test]
fn transient_exhaustion_at_each_call_loses_no_data_and_does_not_halt() {
    check_fault_at_every_call(false, NO_SPACE_ERROR, 23);
    check_fault_at_every_call(false, NO_DESCRIPTOR_ERROR, 41);
}

#[test]
fn persistent_lack_of_space_at_each_call_loses_no_data() {
    check_fault_at_every_call(true, NO_SPACE_ERROR, 37);
}

#[test]
fn persistent_fault_at_each_call_loses_no_data() {
    check_fault_at_every_call(true, DEVICE_ERROR, 19);
}

/// Many small synced writes trigger log preallocation, which random scripts seldom do.
#[test]
fn fault_at_each_call_of_preallocated_log_loses_no_data() {
    let mut script = Script { steps: Vec::new(), history: vec![empty_contents()] };
    for number in 0..12 {
        let (keyspace, value) = (DEFAULT_KEYSPACE.into(), Some(vec![1; 1_000]));
        script.push(Step::Write(Write { keyspace, key: key(number), value }));
    }
    let mut checker = RecoveryChecker::new(&Options::default(), collect_keys(&script.history), 0);
    let faults = (0..).map(|successful_calls| Fault {
        successful_calls,
        is_persistent: false,
        takes_effect: false,
    });
    let failed: Vec<_> = faults
        .map_while(|fault| check_fault(&script, &mut checker, true, fault, DEVICE_ERROR))
        .collect();
    assert!(failed.iter().any(|(call, _)| *call == Call::Reserve));
}

#[test]
fn short_writes_lose_no_data() {
    let (disk, script, options) = (Disk::default(), Script::new(0), &option_sets()[0]);
    disk.enable_short_writes();
    Progress::default().run(&script, &with_disk(&disk, options), true).unwrap();
    let checker = RecoveryChecker::new(options, collect_keys(&script.history), 0);
    checker.open(&disk, &script.history[script.steps.len()..]);
}
