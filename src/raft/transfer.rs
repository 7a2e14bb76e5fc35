//! Sends a snapshot to a node that is too far behind for the log.
//!
//! The leader sends its vote and the manifest. The receiver then asks for the pages that it lacks, file by file.
//! Replicas have the same files, so it lacks only what was written while it was away. What a broken transfer has left
//! counts too.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use openraft::raft::SnapshotResponse;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::machine::{self, Raft};
use super::types::{Types, Vote};
use crate::table::files::{CHUNK_PAGES, Manifest, Pages, Snapshots};
use crate::wire::codec::invalid;
use crate::wire::{Io, read_message, write_message};

/// How long either end may be silent.
pub(super) const SILENCE: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
enum Receiving {
    Wants(Pages),
    Working,
    Installed(SnapshotResponse<Types>),
}

/// Calls `heard` whenever the receiver shows that it is at work. Also returns how many bytes of pages were sent.
pub(super) async fn send(
    io: &mut impl Io,
    snapshots: &Arc<Snapshots>,
    (vote, manifest): (Vote, Arc<Manifest>),
    heard: impl Fn(),
) -> io::Result<(SnapshotResponse<Types>, u64)> {
    timeout(SILENCE, write_message(io, &(vote, Bytes::from(manifest.encode())))).await??;
    let mut sent = 0;
    loop {
        heard();
        let wanted = match timeout(SILENCE, read_message(io)).await?? {
            Receiving::Wants(wanted) => wanted,
            Receiving::Working => continue,
            Receiving::Installed(response) => return Ok((response, sent)),
        };
        if !manifest.files().any(|it| (it.salt, it.file) == (wanted.salt, wanted.file) && wanted.end() <= it.count) {
            return Err(invalid("it asks for pages that the snapshot does not have"));
        }
        for pages in wanted.chunks(CHUNK_PAGES) {
            let own = snapshots.clone();
            let bytes = snapshots.files.run(move || own.files.read(pages)).await?;
            timeout(SILENCE, write_message(io, &bytes)).await??;
            sent += pages.bytes();
            heard();
        }
    }
}

pub(crate) async fn receive(mut io: impl Io, snapshots: &Arc<Snapshots>, raft: &Raft) -> io::Result<()> {
    let (vote, manifest): (Vote, Bytes) = timeout(SILENCE, read_message(&mut io)).await??;
    let (manifest, folder) = (snapshots.pin(Manifest::decode(&manifest)?), &snapshots.files.folder);
    tracing::info!("catching up from a snapshot of {}", ByteSize(manifest.bytes()));
    // An earlier transfer may have left files that this snapshot no longer has, and this one may need their room.
    let (publishing, own) = (snapshots.publishing.lock().await, snapshots.clone());
    folder.run(move || own.delete_unused()).await?;
    drop(publishing);
    for file in Vec::from_iter(manifest.files()) {
        let own = snapshots.clone();
        let lacking = folder.run(move || own.lacking(file)).await?;
        let progress = if lacking.count == 0 { Receiving::Working } else { Receiving::Wants(lacking) };
        timeout(SILENCE, write_message(&mut io, &progress)).await??;
        for pages in lacking.chunks(CHUNK_PAGES) {
            let (bytes, own): (Bytes, _) = (timeout(SILENCE, read_message(&mut io)).await??, snapshots.clone());
            folder.run(move || own.files.write(pages, &bytes)).await?;
        }
    }
    let mut install = std::pin::pin!(raft.install_full_snapshot(vote, machine::snapshot(manifest)));
    loop {
        match timeout(SILENCE / 4, &mut install).await {
            Ok(response) => {
                return write_message(&mut io, &Receiving::Installed(response.map_err(io::Error::other)?)).await;
            }
            Err(_) => write_message(&mut io, &Receiving::Working).await?,
        }
    }
}
