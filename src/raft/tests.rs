//! openraft's own conformance suite, on the real log and state machine.

use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::log::{Expected, Log};
use super::machine::Machine;
use super::types::Types;
use crate::disk::DataDir;
use crate::table::Table;

struct OnDisk;

impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let folder = DataDir::lock(dir.path()).unwrap().folder(&tokio::runtime::Handle::current());
        // Tiny segments, so that the suite's purges and truncations cross files.
        let log = Log::open(folder.folder("log").unwrap(), Expected::Nothing, 1024, <_>::default()).unwrap();
        Ok((dir, log, Machine::new(Arc::new(Table::new(folder.folder("snapshot").unwrap())))))
    }
}

#[tokio::test]
async fn the_log_and_the_state_machine_pass_the_storage_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}
