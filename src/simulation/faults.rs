//! The faults. Each one does its harm, lasts a while, and mends what it broke.

use std::rc::Rc;

use super::chance;
use super::cluster::{Cluster, Server};
use super::disk::{self, Blast, is_sealed};
use super::journal::{self, Check, Effect, pass, until};
use super::net::Direction;
use super::plan::Fault::{self, *};
use super::plan::PATIENCE;
use crate::raft::Member;
use crate::raft::protocol::AdminRequest;

impl Fault {
    /// The cluster survives any number of these at once.
    pub const PASSING: &[Fault] = &[
        Kill,
        PowerCut,
        Blackout,
        Fuse(Blast::PowerCut),
        Fuse(Blast::PowerCut),
        Fuse(Blast::Kill),
        Fuse(Blast::FailedSync),
        FuseInCatchUp,
        Blink,
        Restart,
        Pause,
        PauseAll,
        HandOver,
        FullDisk,
        SlowDisk,
        FlakyReads,
        Isolate,
        Isolate,
        OneWay,
        Shatter,
        Delay,
        Duplicate,
    ];
    /// These lose a disk or change the members, so each starts from a cluster that is whole.
    pub const LASTING: &[Fault] = &[
        FlipBit,
        FlipBit,
        Rot,
        Rot,
        CutLog,
        Wipe,
        WipeWitness,
        AddMember,
        RemoveMember,
        PartialPartition,
        PartialPartition,
    ];

    pub fn suits(self, size: usize) -> bool {
        match self {
            PartialPartition => size == 5,
            FlipBit | Rot | CutLog | Wipe | WipeWitness => size >= 3,
            HandOver | Isolate | OneWay | Shatter | Delay | Duplicate | RemoveMember => size >= 2,
            _ => true,
        }
    }

    pub async fn inflict(self, cluster: &Rc<Cluster>) {
        // The longest outlasts a command's wait for a quorum.
        let millis = if chance::one_in(12) { 6000 } else { chance::pick(&[30, 200, 600, 1200]) };
        let (all, leader) = (cluster.machines(), cluster.leader());
        let victim = leader.clone().filter(|_| chance::one_in(2)).unwrap_or_else(|| chance::pick(&all));
        let (process, disk, network) = (victim.process(), &victim.disk, &cluster.network);
        journal::note(format_args!("{self:?} at {} for {millis} ms", victim.name));
        match self {
            Kill => {
                journal::count(Effect::Kill);
                victim.kill(millis);
                pass(millis).await;
            }
            PowerCut | Blackout => {
                journal::count(Effect::PowerCut);
                if self == Blackout { all } else { vec![victim] }.iter().for_each(|it| it.cut_power(millis.min(600)));
                pass(millis.min(600)).await;
            }
            Fuse(blast) => burn_fuse(&victim, blast, 12).await,
            FuseInCatchUp => {
                journal::count(Effect::Kill);
                victim.kill(1500);
                pass(1500).await;
                burn_fuse(&victim, chance::pick(&[Blast::PowerCut, Blast::Kill, Blast::FailedSync]), 40).await;
            }
            Blink => {
                disk.lock().is_slow = true;
                pass(chance::within(30..=200)).await;
                journal::count(Effect::PowerCut);
                victim.cut_power(0);
                disk.lock().is_slow = cluster.plan.has_slow_disks;
            }
            Restart => {
                journal::count(Effect::Restart);
                process.terminate.cancel();
                until(PATIENCE, || process.is_dead()).await;
            }
            Pause | PauseAll => {
                journal::count(Effect::Pause);
                let paused = if self == Pause { vec![process] } else { all.iter().map(|it| it.process()).collect() };
                paused.iter().for_each(|process| process.pause());
                pass(millis).await;
                paused.iter().for_each(|process| process.resume());
            }
            HandOver => {
                if order(cluster, AdminRequest::HandOver(chance::pick(&all).name.clone())).await {
                    journal::count(Effect::HandOver);
                }
            }
            FullDisk => {
                disk.lock().is_full = true;
                pass(millis.min(1200)).await;
                disk.lock().is_full = false;
            }
            SlowDisk => {
                disk.lock().is_slow = true;
                pass(millis.min(1200)).await;
                disk.lock().is_slow = cluster.plan.has_slow_disks;
            }
            Isolate => cut(cluster, routes(cluster, |from, to| from == victim.name || to == victim.name), millis).await,
            OneWay => {
                let is_mute = chance::one_in(2);
                cut(cluster, routes(cluster, |from, to| victim.name == if is_mute { from } else { to }), millis).await;
            }
            Shatter => cut(cluster, routes(cluster, |_, _| chance::one_in(2)), millis).await,
            Delay | Duplicate => {
                network.lock().delay = if self == Delay { chance::pick(&[30, 300, 1500]) } else { 10 };
                network.lock().duplicates = self == Duplicate;
                pass(millis.clamp(600, 1200)).await;
                let mut network = network.lock();
                (network.delay, network.duplicates) = (0, false);
            }
            FlipBit => flip_bit(&victim).await,
            Rot => {
                let damaged = disk.lock().medium.flip_bit(is_sealed);
                journal::note(format_args!("a bit flips in {damaged:?}"));
                journal::count(Effect::Rot);
                disk.lock().damaged.extend(damaged);
                pass(millis.min(1200)).await;
            }
            FlakyReads => {
                journal::count(Effect::FlakyReads);
                disk.lock().fails_reads = true;
                pass(millis.min(1200)).await;
                disk.lock().fails_reads = false;
            }
            CutLog => {
                journal::count(Effect::CutLog);
                victim.kill(0);
                let damaged = disk.lock().medium.cut_log();
                disk.lock().damaged.extend(damaged);
            }
            PartialPartition => partition_in_part(cluster, &leader.unwrap_or(victim)).await,
            Wipe => {
                cluster.wipe(&victim, millis);
                // Again while it rejoins or, where the cluster can spare one, another.
                if chance::one_in(2) {
                    pass(millis + chance::within(0..=1500)).await;
                    let next = if all.len() >= 5 { chance::pick(&all) } else { victim };
                    cluster.wipe(&next, 0);
                }
            }
            WipeWitness => wipe_witness(cluster, &leader.unwrap_or(victim)).await,
            AddMember => {
                let name = cluster.add_machine().name.clone();
                change_members(cluster, AdminRequest::Add(Member { address: name.clone(), name }), Effect::MemberAdded)
                    .await;
            }
            RemoveMember => {
                cluster.unlist(&victim);
                change_members(cluster, AdminRequest::Remove(victim.name.clone()), Effect::MemberRemoved).await;
                victim.kill(u64::MAX);
            }
        }
    }
}

pub(super) fn routes(cluster: &Cluster, mut is_cut: impl FnMut(&str, &str) -> bool) -> Vec<Direction> {
    let all = cluster.machines();
    let pairs = all.iter().flat_map(|from| all.iter().map(|to| (from.name.clone(), to.name.clone())));
    pairs.filter(|(from, to)| from != to && is_cut(from, to)).collect()
}

pub(super) async fn cut(cluster: &Cluster, routes: Vec<Direction>, millis: u64) {
    cluster.network.lock().cut(&routes);
    pass(millis).await;
    cluster.network.lock().mend(&routes);
}

async fn burn_fuse(victim: &Server, blast: Blast, most_changes: u64) {
    let fuse = disk::Fuse { changes_left: chance::within(0..=most_changes), spares_frames: chance::one_in(2), blast };
    victim.disk.lock().fuse = Some(fuse);
    // Sometimes it goes off during start-up.
    if chance::one_in(5) {
        victim.kill(0);
    }
    until(1500, || victim.disk.lock().fuse.is_none()).await;
    let has_blown = victim.disk.lock().fuse.take().is_none();
    // What a failed sync or a kill left in the page cache alone is lost only now, after the node has built on it.
    if !has_blown || (blast != Blast::PowerCut && chance::one_in(2)) {
        pass(chance::within(0..=1000)).await;
        journal::count(Effect::PowerCut);
        victim.cut_power(0);
    }
}

/// The node may come upon the damage as it runs, or when it starts again.
async fn flip_bit(victim: &Server) {
    let damaged = victim.disk.lock().medium.flip_bit(|_| true);
    journal::note(format_args!("a bit flips in {damaged:?}"));
    victim.disk.lock().damaged.extend(damaged);
    pass(chance::pick(&[0, 0, 500])).await;
    journal::count(Effect::Kill);
    victim.kill(0);
}

async fn wipe_witness(cluster: &Cluster, leader: &Server) {
    let followers: Vec<_> = cluster.machines().into_iter().filter(|it| it.name != leader.name).collect();
    let (behind, rest) = followers.split_at(followers.len() / 2);
    let is_behind = |name: &str| behind.iter().any(|it| it.name == name);
    let lagging = routes(cluster, |from, to| is_behind(from) != is_behind(to));
    let deposed = routes(cluster, |from, to| from == leader.name || to == leader.name);
    cluster.network.lock().cut(&lagging);
    pass(600).await;
    cluster.wipe(&rest[0], 0);
    cluster.network.lock().mend(&lagging);
    cut(cluster, deposed, 1500).await;
}

async fn partition_in_part(cluster: &Cluster, leader: &Server) {
    let followers: Vec<_> = cluster.machines().into_iter().filter(|it| it.name != leader.name).collect();
    let (absent, beyond) = (&followers[0].name, &followers[2..]);
    let is_cut =
        |one: &str, other: &str| one == absent || (one == leader.name && beyond.iter().any(|it| it.name == other));
    let routes = routes(cluster, |from, to| is_cut(from, to) || is_cut(to, from));
    journal::count(Effect::PartialPartition);
    cluster.network.lock().cut(&routes);
    pass(1000).await;
    let has_leader = until(PATIENCE, || cluster.leader().is_some()).await;
    journal::require(Check::Progress, has_leader, || {
        format!("the connected majority elects nobody{}", cluster.describe())
    });
    pass(500).await;
    cluster.network.lock().mend(&routes);
}

async fn order(cluster: &Cluster, order: AdminRequest) -> bool {
    let Some(node) = cluster.any_node() else { return false };
    let result = node.process.host(node.core.ask_leader(order.clone())).await.map(|result| result.map(drop));
    journal::note(format_args!("{order:?} through {}: {result:?}", node.process.name));
    matches!(result, Some(Ok(())))
}

/// Gives the order again, as an operator would, until it has had its effect.
async fn change_members(cluster: &Cluster, change: AdminRequest, effect: Effect) {
    let end = journal::now() + PATIENCE;
    while journal::now() < end {
        let is_accepted = order(cluster, change.clone()).await;
        if until(if is_accepted { 2000 } else { 200 }, || cluster.is_whole()).await {
            return journal::count(effect);
        }
    }
    journal::require(Check::Progress, false, || format!("{change:?} never had its effect{}", cluster.describe()));
}
