//! Finds damaged pages before a replay needs them, and replaces them with another member's.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::core::Core;
use crate::raft::protocol::{PeerRequest, PeerResponse};
use crate::table::files::{CHUNK_PAGES, Pages};

/// How many bytes the scrubber reads in a second.
const SCRUB_RATE: u64 = 8 << 20;
/// Between passes it rests for nine times as long as a pass took, within these bounds.
const SHORTEST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(24 * 3600);
/// A member that lacks the pages may only be behind, so it is asked for this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);

/// Reads every page from the disk, over and over. A read notes the damage that it finds.
pub(super) async fn scrub(core: Arc<Core>) {
    let snapshots = &core.table.snapshots;
    sleep(core.peers.patience).await;
    loop {
        let began = Instant::now();
        let files: Vec<_> = snapshots.current().iter().flat_map(|manifest| manifest.files()).collect();
        for pages in files.into_iter().flat_map(|file| file.chunks(CHUNK_PAGES)) {
            let own = snapshots.clone();
            let _ = snapshots
                .files
                .folder
                .run(move || own.is_needed(pages.file).then(|| own.files.read_disk(pages)).transpose())
                .await;
            sleep(Duration::from_micros(pages.bytes() * 1_000_000 / SCRUB_RATE)).await;
        }
        sleep((began.elapsed() * 9).clamp(SHORTEST_REST, LONGEST_REST)).await;
    }
}

pub(super) async fn run(core: Arc<Core>) {
    let (snapshots, files) = (&core.table.snapshots, &core.table.snapshots.files);
    files.can_repair.store(true, Relaxed);
    loop {
        for (pages, age) in files.damaged() {
            let path = files.folder.path(&pages.file.to_string());
            if !snapshots.is_needed(pages.file) {
                files.clear_damage(pages);
                continue;
            }
            match repair(&core, pages).await {
                Ok(source) => {
                    files.clear_damage(pages);
                    files.repairs.inc();
                    tracing::warn!("{path} could not be read at byte {} or soon after, and {source}", pages.offset());
                }
                Err(Unrepaired::NoCopy)
                    if !files.is_lost(pages) && (age >= GIVE_UP_AFTER || core.other_members().is_empty()) =>
                {
                    files.mark_lost(pages);
                    tracing::error!(
                        "{path} is damaged at byte {} or soon after, and no member has a copy",
                        pages.offset()
                    );
                }
                Err(_) => {}
            }
        }
        if files.damaged().is_empty() {
            files.found_damage.notified().await;
        } else {
            sleep(core.settings.heartbeat * 4).await;
        }
    }
}

enum Unrepaired {
    /// Every other member has answered, if there is one.
    NoCopy,
    /// A member that is down may have a copy.
    NotYet,
}

/// Says how the pages came to be sound again.
async fn repair(core: &Core, damaged: Pages) -> Result<String, Unrepaired> {
    let (snapshots, others) = (&core.table.snapshots, core.other_members());
    let mut source = "can now be read again".to_owned();
    'chunks: for pages in damaged.chunks(CHUNK_PAGES) {
        let own = snapshots.clone();
        if snapshots.files.folder.run(move || own.files.try_read(pages)).await.is_ok() {
            continue;
        }
        let mut failure = Unrepaired::NoCopy;
        if let Some(bytes) = snapshots.files.in_memory(pages)
            && write(core, pages, bytes).await
        {
            source = "has been repaired from memory".to_owned();
            continue;
        }
        for (id, member) in &others {
            match core.peers.call(*id, member, &PeerRequest::Pages(pages), core.peers.patience * 3).await {
                Ok(PeerResponse::Pages(Some(bytes))) if write(core, pages, bytes.clone()).await => {
                    source = format!("has been repaired from {}", member.name);
                    continue 'chunks;
                }
                Ok(PeerResponse::Pages(_)) => {}
                _ => failure = Unrepaired::NotYet,
            }
        }
        return Err(failure);
    }
    Ok(source)
}

async fn write(core: &Core, pages: Pages, bytes: Bytes) -> bool {
    let own = core.table.snapshots.clone();
    core.folder.run(move || own.files.write(pages, &bytes)).await.is_ok()
}

/// This node's copy of pages that another has asked for.
pub(super) async fn supply(core: &Core, pages: Pages) -> Option<Bytes> {
    let own = Some(core.table.snapshots.clone()).filter(|_| pages.count <= CHUNK_PAGES)?;
    core.folder.run(move || own.files.try_read(pages)).await.ok()
}
