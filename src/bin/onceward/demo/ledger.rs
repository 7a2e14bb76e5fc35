//! The demo's SQLite database.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use rusqlite::Connection;

/// `idempotency_id` is the whole recipe: a rerun after a takeover carries the same id, meets the constraint, and is
/// answered with the first row. `runs` counts those meetings, so that a rerun is visible though it has no effect.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS payments (
        number INTEGER PRIMARY KEY,
        idempotency_id TEXT UNIQUE,
        idempotency_key TEXT,
        account_id TEXT NOT NULL,
        amount INTEGER NOT NULL,
        currency TEXT NOT NULL,
        reference TEXT,
        runs INTEGER NOT NULL DEFAULT 1
    );
    CREATE TABLE IF NOT EXISTS accounts (
        number INTEGER PRIMARY KEY,
        idempotency_id TEXT UNIQUE,
        holder_name TEXT NOT NULL,
        account_number TEXT NOT NULL,
        archived INTEGER NOT NULL DEFAULT 0,
        version INTEGER NOT NULL DEFAULT 1
    );
";

#[derive(Clone)]
pub struct Ledger(Arc<Mutex<Connection>>);

impl Ledger {
    pub fn open(data_dir: &Path) -> anyhow::Result<Self> {
        let path = data_dir.join("ledger.sqlite");
        let open = || {
            std::fs::create_dir_all(data_dir)?;
            let connection = Connection::open(&path)?;
            connection.execute_batch(SCHEMA)?;
            anyhow::Ok(Self(Arc::new(Mutex::new(connection))))
        };
        open().with_context(|| format!("cannot open the ledger {}", path.display()))
    }

    /// Runs `work` in one transaction, off the async threads. It finishes even if the request is dropped.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let connection = self.0.clone();
        tokio::task::spawn_blocking(move || {
            let mut connection = connection.lock();
            let transaction = connection.transaction()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
        .await?
    }
}
