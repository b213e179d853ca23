//! Finding, creating and dropping keyspaces.

use super::Store;
use super::commit::Commit;
use super::scheduler::Task;
use crate::base::error::{Error, Result};
use crate::base::options::{KeyspaceOptions, check_range};
use crate::filter::service::RebalanceMode;
use crate::read::view::KeyspaceKey;
use crate::version::edit::{EditOperation, VersionEdit};
use crate::version::settings::{DEFAULT_KEYSPACE_ID, KeyspaceSettings};

/// The longest name of a keyspace.
pub const MAX_KEYSPACE_NAME_BYTES: usize = 255;
/// Ids have 32 bits and are never reused.
const MAX_KEYSPACE_ID: u32 = 1 << 31;

/// Returns the operation that applies `options` to a keyspace with `settings`, if they change it.
pub(super) fn configure_keyspace(
    keyspace: u32,
    settings: KeyspaceSettings,
    options: &KeyspaceOptions,
) -> Option<EditOperation> {
    let new_settings @ KeyspaceSettings {
        compression,
        prefix_length,
        ttl_millis,
        large_value_bytes,
        ..
    } = settings.with_overrides(options);
    (new_settings != settings).then_some(EditOperation::ConfigureKeyspace {
        keyspace,
        compression,
        prefix_length,
        ttl_millis,
        large_value_bytes,
    })
}

impl Store {
    pub fn find_keyspace(&self, name: &str) -> Result<KeyspaceKey> {
        let ids = match self.check_open() {
            Err(Error::Forked) => self.keyspace_ids.try_read().ok_or(Error::Forked)?,
            result => result.map(|()| self.keyspace_ids.read())?,
        };
        let (name, &id) =
            ids.get_key_value(name).ok_or_else(|| Error::NoKeyspace(name.to_owned()))?;
        Ok(KeyspaceKey { id, name: name.clone() })
    }

    /// In the order of their creation.
    pub fn list_keyspaces(&self) -> Vec<String> {
        self.reader
            .load_view()
            .keyspaces
            .values()
            .map(|view| view.state.version.name.to_string())
            .collect()
    }

    /// The keyspace may exist already.
    pub fn create_keyspace(&self, name: &str, options: &KeyspaceOptions) -> Result<KeyspaceKey> {
        options.validate()?;
        check_range(
            "the length of a keyspace's name",
            name.len() as u64,
            MAX_KEYSPACE_NAME_BYTES as u64,
        )?;
        let _guard = self.keyspace_lock.lock();
        if let Ok(key) = self.find_keyspace(name) {
            let settings = self.reader.load_view().get_keyspace(&key)?.state.version.settings;
            let operation = configure_keyspace(key.id, settings, options);
            return operation
                .map_or(Ok(()), |operation| self.commit(operation.into()))
                .map(|()| key);
        }
        let id = self.versions.lock().manifest().next_keyspace;
        check_range("the number of keyspaces ever created", id.into(), MAX_KEYSPACE_ID.into())?;
        let tracker = &self.filters.tracker;
        tracker.limit_bytes().map_or(Ok(()), |bytes| tracker.check_growth(bytes))?;
        // Earlier writes become durable first, or a crash could keep the keyspace and lose them.
        self.sync()?;
        let mut edit = VersionEdit::from(EditOperation::CreateKeyspace { name: name.into() });
        edit.operations.extend(configure_keyspace(id, KeyspaceSettings::default(), options));
        self.commit(Commit { edit, ..Commit::default() })?;
        let key = KeyspaceKey { id, name: name.into() };
        self.keyspace_ids.write().insert(key.name.clone(), id);
        Ok(key)
    }

    /// Ids are never reused, so recovery skips what the logs still hold of the keyspace.
    pub fn drop_keyspace(&self, name: &str) -> Result<()> {
        let _guard = self.keyspace_lock.lock();
        let keyspace = self.find_keyspace(name)?.id;
        if keyspace == DEFAULT_KEYSPACE_ID {
            return Err(Error::InvalidArgument("the default keyspace cannot be dropped".into()));
        }
        // Earlier writes become durable first, or a crash could keep the drop and lose them.
        self.sync()?;
        self.commit(EditOperation::DropKeyspace { keyspace }.into())?;
        self.keyspace_ids.write().remove(name);
        self.schedule_buffer_review(&mut self.writer.lock());
        self.reset_backoff(Task::Flush);
        self.rebalance_filters(RebalanceMode::IfDue);
        Ok(())
    }
}
