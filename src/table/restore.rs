//! Fills a table's folder from a backup.

use std::io::{self, Read};
use std::sync::Arc;

use super::files::{ArchiveReader, Manifest, Position, Stored, read_manifest};
use super::format1;
use super::handle::Table;
use crate::wire::codec::invalid;

/// Leaves the backup's keys in the table, and in its folder as a restored backup. It blocks.
pub(crate) fn restore(table: &Table, mut input: impl Read) -> io::Result<()> {
    table.snapshots.set_restored(true);
    let check_end =
        |input: &mut dyn Read| if input.read(&mut [0])? == 0 { Ok(()) } else { Err(invalid("bytes follow its end")) };
    match read_manifest(&mut input)? {
        Stored::Format1(piece) => {
            table.replace(format1::load_from_archive(&piece, &mut input)?, Arc::default());
            check_end(&mut input)?;
            table.restore_format_1(&piece)
        }
        Stored::Current(manifest) => {
            let ArchiveReader { entries, salt } = ArchiveReader::copy(&mut input, &manifest, &table.snapshots.files)?;
            check_end(&mut input)?;
            let manifest = Arc::new(Manifest { salt, position: Position::default(), ..*manifest });
            table.snapshots.adopt(manifest.clone())?;
            table.load(&manifest)?;
            entries.iter().try_for_each(|batch| table.apply_blocking(batch).map(drop))?;
            table.write_everything()
        }
    }
}
