//! A node's disk, and the ways that it fails.
//!
//! A blocking job runs as a coroutine, which stops at each sync for as long as that takes. The node's tasks and its
//! other jobs go on meanwhile, as they do beside a real thread, and a crash can come in the middle.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use generator::{Generator, Gn};
use parking_lot::{Mutex, MutexGuard};

use super::chance;
use super::journal::{self, Effect};
use super::medium::{Medium, name_in};
use super::planted::{self, Bug};
use super::process::Process;
use crate::disk::{File, Folder};

pub(super) const SLOW_SYNC: u64 = 25;
const STACK_WORDS: usize = 1 << 16;

/// Goes off at a later change to the disk.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fuse {
    pub changes_left: u64,
    /// Nearly all changes are frames of the log. Passing over them aims the fuse at the rest.
    pub spares_frames: bool,
    pub blast: Blast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blast {
    PowerCut,
    Kill,
    FailedSync,
}

#[derive(Default)]
pub(super) struct Disk {
    pub medium: Medium,
    pub fuse: Option<Fuse>,
    pub is_slow: bool,
    pub is_full: bool,
    /// The errors that it has given this life of its node.
    pub errors: Vec<String>,
    /// The files that a fault has damaged.
    pub damaged: Vec<String>,
    pub fails_reads: bool,
    /// A planted bug, which may be one of those that sit here.
    pub bug: Option<Bug>,
    /// From a seal's first write until its manifest is in place.
    is_sealing: bool,
    /// The last file that was looked for and not found, as a transfer does before it asks for one.
    missed: String,
    late_sync: Option<usize>,
}

/// A folder or a file, as one process sees it.
#[derive(Clone)]
pub(super) struct Handle {
    disk: Arc<Mutex<Disk>>,
    process: Arc<Process>,
    path: String,
    inode: usize,
}

struct Coroutine(Generator<'static, (), u64>);

thread_local! {
    /// Finished coroutines, kept for their stacks.
    static IDLE: RefCell<Vec<Coroutine>> = RefCell::default();
}

pub(super) fn is_sealed(path: &str) -> bool {
    [".keys", ".bodies", ".open"].iter().any(|ending| path.ends_with(ending))
}

/// Lets time pass inside a job. Start-up runs outside any job, and takes none.
fn take_time(millis: u64) {
    if generator::is_generator() {
        #[allow(deprecated, reason = "a scope can't be passed down through the node's code")]
        generator::yield_with(millis);
    }
}

impl Disk {
    fn sync_time(&self) -> u64 {
        if self.is_slow { SLOW_SYNC } else { chance::within(0..=2) }
    }

    fn fail(&mut self, effect: Effect, kind: ErrorKind, path: &str) -> io::Error {
        journal::count(effect);
        self.errors.push(format!("{path}: {kind}"));
        io::Error::new(kind, format!("{path}: {kind}"))
    }
}

impl Handle {
    pub fn root(disk: Arc<Mutex<Disk>>, process: Arc<Process>) -> Arc<dyn Folder> {
        disk.lock().errors.clear();
        Arc::new(Self { disk, process, path: "/".to_owned(), inode: 0 })
    }

    fn look(&self) -> io::Result<MutexGuard<'_, Disk>> {
        if self.process.is_dead() { Err(io::Error::other("the process is dead")) } else { Ok(self.disk.lock()) }
    }

    /// Starts a change, unless the fuse goes off first.
    fn change(&self, is_sync: bool) -> io::Result<MutexGuard<'_, Disk>> {
        let mut disk = self.look()?;
        if let Some(inode) = disk.late_sync.take() {
            disk.medium.inodes.get_mut(inode).into_iter().for_each(|inode| inode.sync());
        }
        let counts = |fuse: &&mut Fuse| {
            !(fuse.spares_frames && self.path.ends_with(".log")) && (is_sync || fuse.blast != Blast::FailedSync)
        };
        let Some(fuse) = disk.fuse.as_mut().filter(counts) else { return Ok(disk) };
        if fuse.changes_left > 0 {
            fuse.changes_left -= 1;
            return Ok(disk);
        }
        let blast = fuse.blast;
        disk.fuse = None;
        journal::note(format_args!("{} has a {blast:?} at {}", self.process.name, self.path));
        if blast == Blast::FailedSync {
            if !self.path.ends_with('/') {
                disk.medium.inodes[self.inode].sync_in_part();
            }
            return Err(disk.fail(Effect::FailedSync, ErrorKind::Other, &self.path));
        }
        journal::count(Effect::CutInsideJob);
        self.process.kill();
        if blast == Blast::PowerCut {
            disk.medium.lose_power();
        }
        Err(io::Error::other("the process is dead"))
    }

    /// Lets a sync's time pass.
    fn await_sync(&self) -> io::Result<MutexGuard<'_, Disk>> {
        let millis = self.look()?.sync_time();
        if millis == SLOW_SYNC {
            journal::count(Effect::SlowSync);
        }
        take_time(millis);
        self.change(true)
    }

    fn find(&self, disk: &Disk, name: &str) -> io::Result<usize> {
        let path = self.path(name);
        disk.medium.names.get(&path).copied().ok_or_else(|| io::Error::new(ErrorKind::NotFound, format!("no {path}")))
    }
}

impl Folder for Handle {
    fn folder(&self, name: &str) -> io::Result<Arc<dyn Folder>> {
        Ok(Arc::new(Self { path: format!("{}{name}/", self.path), ..self.clone() }))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.look()?.medium.names.keys().filter_map(|path| name_in(&self.path, path)).map(str::to_owned).collect())
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Arc<dyn File>> {
        let (path, found) = (self.path(name), self.find(&*self.look()?, name));
        let inode = match found {
            Err(_) if create => match self.change(false)? {
                mut disk if disk.is_full => return Err(disk.fail(Effect::FullDisk, ErrorKind::StorageFull, &path)),
                mut disk => disk.medium.create(path.clone()),
            },
            Err(error) => {
                self.look()?.missed = path;
                return Err(error);
            }
            Ok(inode) => inode,
        };
        Ok(Arc::new(Self { path, inode, ..self.clone() }))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut disk = self.change(false)?;
        self.find(&disk, name)?;
        disk.medium.rename(vec![(self.path(name), None)]);
        let effects =
            [(".log", Effect::SegmentDropped), (".keys", Effect::KeysDeleted), (".bodies", Effect::BodiesDeleted)];
        effects.into_iter().filter(|(ending, _)| name.ends_with(ending)).for_each(|(_, effect)| journal::count(effect));
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut disk = self.change(false)?;
        let inode = self.find(&disk, from)?;
        disk.medium.rename(vec![(self.path(from), None), (self.path(to), Some(inode))]);
        if to == "manifest" && std::mem::take(&mut disk.is_sealing) {
            journal::count(Effect::Sealed);
            if disk.bug == Some(Bug::ShelfDeletedEarly) {
                let shelves = disk.medium.names.keys().filter(|path| path.ends_with(".bodies"));
                let gone = shelves.map(|path| (path.clone(), None)).collect();
                disk.medium.rename(gone);
            }
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.await_sync().map(|mut disk| disk.medium.sync_folder(&self.path))
    }

    fn path(&self, name: &str) -> String {
        format!("{}{name}", self.path)
    }

    /// As on a real disk, the job runs at once, inside its caller. Such a sync takes no simulated time, so now and then
    /// one is given to a thread, where the log can see how slow the disk is.
    fn run_brief(&self, job: Box<dyn FnOnce() + Send>) {
        if self.disk.lock().is_slow || chance::one_in(20) {
            return self.spawn(job);
        }
        journal::count(Effect::InlineSync);
        job();
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        tokio::spawn(async move {
            let mut worker =
                IDLE.with_borrow_mut(Vec::pop).unwrap_or_else(|| Coroutine(Gn::new_opt(STACK_WORDS, || 0)));
            worker.0.init_code(move || {
                job();
                0
            });
            while let Some(millis) = worker.0.resume()
                && !worker.0.is_done()
            {
                if millis == 0 { tokio::task::yield_now().await } else { journal::pass(millis).await }
            }
            IDLE.with_borrow_mut(|idle| idle.push(worker));
        });
    }
}

impl File for Handle {
    fn len(&self) -> io::Result<u64> {
        Ok(self.look()?.medium.inodes[self.inode].cached.len() as u64)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.change(false).map(|mut disk| disk.medium.inodes[self.inode].set_len(len as usize))
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        if is_sealed(&self.path) {
            let millis = self.look()?.sync_time();
            take_time(millis);
            let mut disk = self.look()?;
            journal::count(if disk.is_sealing { Effect::ReadInMerge } else { Effect::ReadForKey });
            if disk.fails_reads && chance::one_in(3) {
                return Err(disk.fail(Effect::FailedRead, ErrorKind::Other, &self.path));
            }
        }
        let disk = self.look()?;
        let found = disk.medium.inodes[self.inode].cached.get(offset as usize..offset as usize + bytes.len());
        bytes.copy_from_slice(found.ok_or_else(|| io::Error::new(ErrorKind::UnexpectedEof, self.path.clone()))?);
        if disk.bug == Some(Bug::MergeLosesPage) && disk.is_sealing {
            planted::empty_first_page(&self.path, offset, bytes);
        }
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (mut disk, mut bytes) = (self.change(false)?, bytes.to_vec());
        if disk.bug == Some(Bug::TransferLosesPage) && disk.missed == self.path {
            planted::empty_first_page(&self.path, offset, &mut bytes);
        }
        let (bytes, offset) = (bytes.as_slice(), offset as usize);
        if is_sealed(&self.path)
            && disk.damaged.contains(&self.path)
            && offset < disk.medium.inodes[self.inode].cached.len()
        {
            journal::count(Effect::PageRepaired);
            if disk.bug == Some(Bug::RepairNotWritten) {
                return Ok(());
            }
        } else if is_sealed(&self.path) && disk.missed != self.path {
            disk.is_sealing = true;
        }
        let (is_full, inode) = (disk.is_full, &mut disk.medium.inodes[self.inode]);
        // A full disk still takes what fits in the file's last sector.
        let room = inode.allocated.next_multiple_of(512).saturating_sub(offset);
        if is_full && bytes.len() > room {
            inode.write(&bytes[..room], offset);
            return Err(disk.fail(Effect::FullDisk, ErrorKind::StorageFull, &self.path));
        }
        inode.write(bytes, offset);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.path.ends_with(".log") && self.look()?.bug == Some(Bug::AckBeforeSync) {
            self.look()?.late_sync = Some(self.inode);
            return Ok(());
        }
        if is_sealed(&self.path) && self.look()?.bug == Some(Bug::SealNotSynced) {
            return Ok(());
        }
        self.await_sync().map(|mut disk| disk.medium.inodes[self.inode].sync())
    }
}
