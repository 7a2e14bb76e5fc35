//! Merges runs, so that a key is looked for in few filters, and so that what has expired leaves the disk.
//!
//! Four runs of about one size become one. Each seal takes every merge one file further, so the work is even and its
//! memory is bounded. What is merged when follows from the seals alone, and so is the same on every replica.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::folder::SealedFolder;
use super::head::{EncodedHead, Head};
use super::keys::{KeysFile, KeysWriter};
use super::layout::{KeysMeta, Layout, Merge, Run};
use super::page::{FileId, PAGE, Pages};
use super::writer::Output;
use crate::record::{KeyId, Time};

const WIDTH: usize = 4;
const READ_PAGES: u64 = 64;

/// Reads a run's records in order.
struct Cursor<'a> {
    folder: &'a SealedFolder,
    chunks: Box<dyn Iterator<Item = Pages> + 'a>,
    after: Option<KeyId>,
    records: std::vec::IntoIter<(KeyId, Head)>,
}

impl Cursor<'_> {
    fn peek(&mut self) -> io::Result<Option<KeyId>> {
        while self.records.len() == 0
            && let Some(pages) = self.chunks.next()
        {
            let bytes = self.folder.read(pages)?;
            let heads = bytes.chunks(PAGE).flat_map(EncodedHead::all).filter(|head| Some(head.key()) > self.after);
            self.records = heads.map(|head| (head.key(), head.decode())).collect::<Vec<_>>().into_iter();
        }
        Ok(self.records.as_slice().first().map(|(key, _)| *key))
    }
}

/// One seal's work on the layout.
pub(crate) struct Merger<'a> {
    pub output: &'a Output<'a>,
    /// By number. It gains the files that are written.
    pub files: &'a mut BTreeMap<u64, Arc<KeysFile>>,
    pub now: Time,
    /// How many records are read for one file.
    pub file_keys: u64,
}

fn size(run: &Run) -> u64 {
    run.iter().map(|meta| meta.keys).sum()
}

impl Merger<'_> {
    pub fn step(&mut self, layout: &mut Layout) -> io::Result<()> {
        self.start_merges(layout);
        for mut merge in std::mem::take(&mut layout.merges) {
            let (written, last) = self.write_file(&merge.inputs, merge.after, self.file_keys, &mut layout.numbered)?;
            merge.output.extend(written);
            merge.inputs.iter_mut().for_each(|run| run.retain(|meta| last.is_some_and(|last| meta.last > last)));
            match merge.inputs.iter().all(Vec::is_empty) {
                true => layout.runs.push(merge.output),
                false => layout.merges.push(Merge { after: last, ..merge }),
            }
        }
        self.rewrite_expired(layout)?;
        layout.runs.retain(|run| !run.is_empty());
        Ok(())
    }

    fn start_merges(&self, layout: &mut Layout) {
        // The oldest keys must stay in runs of their own, which can then be dropped without a read.
        let largest = (layout.keys_files().map(|meta| meta.keys).sum::<u64>() / 3).max(16 * self.file_keys);
        let class = |run: &Run| size(run).max(self.file_keys / 64).max(1).ilog(WIDTH as u64);
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        layout.runs.drain(..).for_each(|run| classes.entry(class(&run)).or_default().push(run));
        for (size_class, mut runs) in classes {
            let is_busy = layout.merges.iter().any(|merge| merge.size_class == size_class);
            if !is_busy && runs.get(..WIDTH).is_some_and(|runs| runs.iter().map(size).sum::<u64>() <= largest) {
                let inputs = runs.drain(..WIDTH).collect();
                layout.merges.push(Merge { size_class, inputs, output: Run::new(), after: None });
            }
            layout.runs.append(&mut runs);
        }
    }

    /// Writes the most overdue files again, without what has expired, up to two files' worth of records.
    fn rewrite_expired(&mut self, layout: &mut Layout) -> io::Result<()> {
        let mut budget = 2 * self.file_keys;
        while budget > 0
            && let Some(meta) = layout.runs.iter_mut().flatten().filter(|it| it.keys > 0).min_by_key(|it| it.rewrite_at)
            && meta.rewrite_at <= self.now
        {
            budget = budget.saturating_sub(meta.keys.max(self.file_keys / 16));
            let (written, _) = self.write_file(&[vec![meta.clone()]], None, u64::MAX, &mut layout.numbered)?;
            *meta = written.unwrap_or(KeysMeta { keys: 0, ..*meta });
        }
        layout.runs.iter_mut().for_each(|run| run.retain(|meta| meta.keys > 0));
        Ok(())
    }

    /// Makes one file of the next `most` records. Also returns the last key that it read.
    fn write_file(
        &mut self,
        inputs: &[Run],
        after: Option<KeyId>,
        most: u64,
        numbered: &mut u64,
    ) -> io::Result<(Option<KeysMeta>, Option<KeyId>)> {
        let (folder, files) = (self.output.folder, &*self.files);
        let cursor = |run: &Run| {
            let pages: Vec<_> = run.iter().map(|meta| files[&meta.number].pages_after(after)).collect();
            let chunks = Box::new(pages.into_iter().flat_map(|pages| pages.chunks(READ_PAGES)));
            Cursor { folder, chunks, after, records: <_>::default() }
        };
        let mut cursors: Vec<_> = inputs.iter().map(cursor).collect();
        // Old keys don't push newer ones out of memory by being merged.
        let is_recent = |meta: &KeysMeta| folder.recent.read().has_start_of(FileId::Keys(meta.number));
        *numbered += 1;
        let mut writer =
            KeysWriter::new(self.output, *numbered, inputs.iter().filter_map(|run| run.first()).all(is_recent));
        let mut next = cursors.iter_mut().map(Cursor::peek).collect::<io::Result<Vec<_>>>()?;
        let (mut last, mut read) = (None, 0);
        while read < most
            && let Some(&key) = next.iter().flatten().min()
        {
            // A key is used again only once it is forgotten, so at most one of its records still counts.
            let mut kept = None;
            for (cursor, next) in cursors.iter_mut().zip(&mut next).filter(|(_, next)| **next == Some(key)) {
                kept = cursor.records.next().and_then(|(_, head)| head.at(self.now)).or(kept);
                (*next, read) = (cursor.peek()?, read + 1);
            }
            kept.map_or(Ok(()), |head| writer.add(key, head))?;
            last = Some(key);
        }
        let Some(file) = writer.finish()? else { return Ok((None, last)) };
        let meta = file.meta.clone();
        self.files.insert(meta.number, Arc::new(file));
        Ok((Some(meta), last))
    }
}
