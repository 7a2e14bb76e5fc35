//! Gives the files' readers any bytes, with checksums that match, so that the bytes reach the decoders.

use std::sync::Arc;

use futures_util::FutureExt;

use super::files::{Manifest, PAGE, Position};
use super::handle::Table;
use crate::disk::{Folder, MemoryFolder};
use crate::record::{Action, Batch, Command, Key, Millis};
use crate::wire::codec;

/// A snapshot as [`read_files`] takes it: the manifest, and each page less the zeros at its end.
#[cfg(test)]
pub(super) fn unchecked(manifest: &Manifest, snapshots: &super::files::Snapshots) -> Vec<u8> {
    let bytes: Vec<_> = manifest.files().flat_map(|file| snapshots.files.read(file).unwrap()).collect();
    let trim =
        |page: &[u8]| page[..page[..PAGE - 4].iter().rposition(|byte| *byte != 0).map_or(0, |at| at + 1)].to_vec();
    let mut out = Vec::new();
    codec::encode(&(manifest, Vec::from_iter(bytes.chunks(PAGE).map(trim))), &mut out);
    out
}

/// Loads the snapshot, looks keys up in it, and merges it. It says whether the snapshot loaded.
pub fn read_files(input: &[u8]) -> bool {
    let Ok((manifest, pages)) = codec::decode::<(Manifest, Vec<Vec<u8>>)>(input) else { return false };
    let (folder, mut pages): (Arc<dyn Folder>, _) = (Arc::new(MemoryFolder::default()), pages.into_iter());
    for file in manifest.files().filter(|file| file.count <= 16) {
        let mut bytes = Vec::new();
        for mut page in (0..file.count).map(|_| pages.next().unwrap_or_default()) {
            page.resize(PAGE, 0);
            bytes.append(&mut page);
        }
        file.stamp(&mut bytes);
        folder.replace(&file.file.to_string(), &bytes).expect("memory has room");
    }
    folder.replace("manifest", &manifest.encode()).expect("memory has room");
    let table = Table::new(folder);
    if table.open().is_err() {
        return false;
    }
    let keys = (0..12).map(|number| Key::new("caller", &number.to_string()).expect("a valid key").id);
    for advance in [0, 11_000, 30_000] {
        keys.clone().for_each(|key| drop(table.result(key, |_| true).now_or_never()));
        let commands = keys.clone().map(|key| Command { key, action: Action::Lookup }).collect();
        let _ = table.apply_blocking(&Batch {
            advance: Millis(advance),
            limits: table.stats().limits,
            commands,
            ..Batch::default()
        });
        table.seal(Position::default());
        let _ = table.write_seal();
    }
    true
}
