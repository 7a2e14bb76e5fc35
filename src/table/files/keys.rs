//! A `keys` file: pages of records in the order of their keys, and then what memory keeps of them.
//!
//! That is the first four bytes of each page's first key, and a binary fuse filter of 16-bit fingerprints. The filter
//! says that a key is absent for all but one in 65,000 of those that are.

use std::io;

use bytes::{Buf, BufMut};
use xorf::{BinaryFuse16, Descriptor, Filter};

use super::folder::{CHUNK_PAGES, SealedFolder};
use super::head::{EncodedHead, HEAD_LEN, Head, MARKER_LEN};
use super::layout::KeysMeta;
use super::page::{FileId, PAGE, PAYLOAD, Pages, Salt, payload};
use super::writer::{Output, PageWriter};
use crate::record::{KeyId, Time};

/// One record in this many counts toward the time at which a file is written again.
const SAMPLE: u64 = 16;

fn filter_key(key: KeyId) -> u64 {
    u64::from_be_bytes(*key.0.first_chunk().expect("16 bytes"))
}

fn prefix(key: KeyId) -> u32 {
    (filter_key(key) >> 32) as u32
}

/// What memory keeps of a file.
pub(crate) struct KeysFile {
    pub meta: KeysMeta,
    salt: Salt,
    page_starts: Box<[u32]>,
    filter: BinaryFuse16,
}

impl KeysFile {
    /// It blocks. If the end of the file is damaged, what it held is worked out again from the records.
    pub fn load(folder: &SealedFolder, salt: Salt, meta: &KeysMeta) -> io::Result<Self> {
        let file = FileId::Keys(meta.number);
        let stored = folder.read_disk(Pages::new(salt, file, meta.record_pages..meta.pages));
        if let Some(loaded) = stored.ok().and_then(|pages| Self::decode(&payload(&pages, 0, usize::MAX), salt, meta)) {
            return Ok(loaded);
        }
        let mut index = IndexBuilder::default();
        for pages in Pages::new(salt, file, 0..meta.record_pages).chunks(CHUNK_PAGES) {
            for page in folder.read_disk(pages)?.chunks(PAGE) {
                EncodedHead::all(page).enumerate().for_each(|(at, head)| index.add(head.key(), at == 0));
            }
        }
        index.build(salt, meta.clone())
    }

    fn encode(&self) -> Vec<u8> {
        let Descriptor { seed, segment_length, segment_count_length, .. } = self.filter.descriptor;
        let mut out: Vec<u8> = self.page_starts.iter().flat_map(|start| start.to_le_bytes()).collect();
        out.put_u64_le(seed);
        out.put_u32_le(segment_length);
        out.put_u32_le(segment_count_length);
        out.extend(self.filter.fingerprints.iter().flat_map(|fingerprint| fingerprint.to_le_bytes()));
        out
    }

    pub(super) fn decode(mut bytes: &[u8], salt: Salt, meta: &KeysMeta) -> Option<Self> {
        let page_starts = bytes.split_off(..usize::try_from(meta.record_pages.checked_mul(4)?).ok()?)?;
        let page_starts = page_starts.as_chunks().0.iter().map(|start| u32::from_le_bytes(*start)).collect();
        let (seed, segment_length) = (bytes.try_get_u64_le().ok()?, bytes.try_get_u32_le().ok()?);
        let segment_count_length = bytes.try_get_u32_le().ok()?;
        // The filter indexes its fingerprints by these without a check of its own.
        let fits =
            segment_length.is_power_of_two() && segment_count_length > 0 && segment_count_length % segment_length == 0;
        let len = segment_count_length.checked_add(segment_length.checked_mul(2)?).filter(|_| fits)?;
        let fingerprints =
            bytes.get(..2 * len as usize)?.as_chunks().0.iter().map(|it| u16::from_le_bytes(*it)).collect();
        let descriptor =
            Descriptor { seed, segment_length, segment_length_mask: segment_length - 1, segment_count_length };
        Some(Self { meta: meta.clone(), salt, page_starts, filter: BinaryFuse16 { descriptor, fingerprints } })
    }

    pub fn memory(&self) -> u64 {
        (size_of::<Self>() + 4 * self.page_starts.len() + 2 * self.filter.len()) as u64
    }

    pub fn may_hold(&self, key: KeyId) -> bool {
        self.filter.contains(&filter_key(key))
    }

    /// Where the key would be. It is one page, unless a page starts with the same four bytes.
    pub fn pages_for(&self, key: KeyId) -> Pages {
        let first = self.page_starts.partition_point(|start| *start < prefix(key));
        let end = first + self.page_starts[first..].iter().take_while(|start| **start == prefix(key)).count();
        Pages::new(self.salt, FileId::Keys(self.meta.number), first.saturating_sub(1) as u64..end as u64)
    }

    pub fn find(pages: &[u8], key: KeyId) -> Option<Head> {
        let head = pages.chunks(PAGE).flat_map(EncodedHead::all).find(|head| head.key() >= key)?;
        (head.key() == key).then(|| head.decode())
    }

    /// The pages that have the records after this key.
    pub(super) fn pages_after(&self, key: Option<KeyId>) -> Pages {
        let first = key.map_or(0, |key| self.pages_for(key).first);
        Pages::new(self.salt, FileId::Keys(self.meta.number), first..self.meta.record_pages)
    }
}

#[derive(Default)]
struct IndexBuilder {
    page_starts: Vec<u32>,
    /// The filter takes no key twice.
    filter_keys: Vec<u64>,
}

impl IndexBuilder {
    fn add(&mut self, key: KeyId, starts_page: bool) {
        self.page_starts.extend(starts_page.then(|| prefix(key)));
        if self.filter_keys.last().is_none_or(|last| *last < filter_key(key)) {
            self.filter_keys.push(filter_key(key));
        }
    }

    fn build(self, salt: Salt, meta: KeysMeta) -> io::Result<KeysFile> {
        let filter = BinaryFuse16::try_from(self.filter_keys).map_err(io::Error::other)?;
        Ok(KeysFile { meta, salt, page_starts: self.page_starts.into(), filter })
    }
}

/// Writes a file from records that come in the order of their keys.
pub(crate) struct KeysWriter<'a> {
    writer: PageWriter<'a>,
    salt: Salt,
    meta: KeysMeta,
    index: IndexBuilder,
    /// Of a sample: when each record is forgotten, and when each head expires.
    forgettings: Vec<Time>,
    expiries: Vec<Time>,
    last_expiry: Option<Time>,
}

impl<'a> KeysWriter<'a> {
    pub fn new(output: &'a Output<'a>, number: u64, is_recent: bool) -> Self {
        let (last, rewrite_at, gone_at, index, forgettings, expiries, last_expiry) = Default::default();
        let meta = KeysMeta { number, record_pages: 0, pages: 0, keys: 0, last, rewrite_at, gone_at };
        let writer = PageWriter::new(output, FileId::Keys(number), 0, is_recent);
        Self { writer, salt: output.salt, meta, index, forgettings, expiries, last_expiry }
    }

    pub fn add(&mut self, key: KeyId, head: Head) -> io::Result<()> {
        let mut buffer = [0; HEAD_LEN];
        let bytes = head.encode(key, &mut buffer);
        if self.writer.room() < bytes.len() {
            self.writer.end_page()?;
        }
        self.index.add(key, self.writer.room() == PAYLOAD);
        let (gone_at, expires) =
            (head.gone_at(), if let Head::Finished(it, _) = head { Some(it.expires) } else { None });
        if self.meta.keys.is_multiple_of(SAMPLE) {
            self.forgettings.push(gone_at);
            self.expiries.extend(expires);
        }
        self.last_expiry = self.last_expiry.max(expires);
        self.meta =
            KeysMeta { keys: self.meta.keys + 1, last: key, gone_at: self.meta.gone_at.max(gone_at), ..self.meta };
        self.writer.write(bytes)
    }

    /// A file is written again once a quarter of its keys are forgotten, which frees their part of the filter; or once
    /// half of its bytes would be freed by making markers of its heads; or once all of those have expired.
    fn rewrite_at(&mut self) -> Time {
        self.forgettings.sort_unstable();
        self.expiries.sort_unstable();
        let saving = HEAD_LEN - MARKER_LEN;
        let half = (self.forgettings.len() * MARKER_LEN + self.expiries.len() * saving) / 2;
        let times = [
            self.forgettings.get(self.forgettings.len() / 4),
            self.expiries.get(half / saving),
            self.last_expiry.as_ref(),
        ];
        times.into_iter().flatten().min().copied().unwrap_or_default()
    }

    /// `None` if it was given no record.
    pub fn finish(mut self) -> io::Result<Option<KeysFile>> {
        if self.meta.keys == 0 {
            return Ok(None);
        }
        self.writer.end_page()?;
        (self.meta.rewrite_at, self.meta.record_pages) = (self.rewrite_at(), self.index.page_starts.len() as u64);
        let mut file = self.index.build(self.salt, self.meta)?;
        self.writer.write(&file.encode())?;
        file.meta.pages = self.writer.finish()?;
        Ok(Some(file))
    }
}
