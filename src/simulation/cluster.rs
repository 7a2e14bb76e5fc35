//! The machines of a run. Each starts its node again when it stops, as a service manager and an operator would.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::{LocalSet, spawn_local};

use super::chance;
use super::disk::{Disk, Handle};
use super::journal::{self, Check, Effect};
use super::net::{Port, SimulatedNet};
use super::plan::Plan;
use super::planted::Bug;
use super::process::Process;
use crate::node::{Core, Host, NodeSettings};
use crate::raft::NodeId;
use crate::record::{Millis, Terms};

pub(super) struct Cluster {
    pub plan: Plan,
    pub network: Arc<Mutex<SimulatedNet>>,
    /// The members, as the operator means them to be.
    machines: RefCell<Vec<Rc<Server>>>,
    ever_added: Cell<usize>,
}

pub(super) struct Server {
    pub name: String,
    pub disk: Arc<Mutex<Disk>>,
    process: RefCell<Arc<Process>>,
    core: RefCell<Option<Arc<Core>>>,
    /// The id that its node takes on an empty disk.
    incarnation: Cell<NodeId>,
    pub down_until: Cell<u64>,
}

/// A node that is running.
#[derive(Clone)]
pub(super) struct RunningNode {
    pub process: Arc<Process>,
    pub core: Arc<Core>,
}

impl Server {
    pub fn process(&self) -> Arc<Process> {
        self.process.borrow().clone()
    }

    pub fn node(&self) -> Option<RunningNode> {
        let process = Some(self.process()).filter(|process| !process.is_dead())?;
        Some(RunningNode { process, core: self.core.borrow().clone()? })
    }

    /// Ends its process, and keeps it down for this long. The page cache lives on.
    pub fn kill(&self, millis: u64) {
        self.process().kill();
        self.down_until.set(self.down_until.get().max(journal::now().saturating_add(millis)));
    }

    pub fn cut_power(&self, millis: u64) {
        self.kill(millis);
        self.disk.lock().medium.lose_power();
    }
}

impl Cluster {
    pub fn start(plan: Plan) -> Rc<Self> {
        let cluster = Rc::new(Self { plan, network: Arc::default(), machines: <_>::default(), ever_added: 0.into() });
        (0..plan.size).for_each(|_| drop(cluster.add_machine()));
        cluster
    }

    pub fn add_machine(self: &Rc<Self>) -> Rc<Server> {
        self.ever_added.update(|count| count + 1);
        let name = format!("n{}", self.ever_added.get());
        let mut disk = Disk::default();
        (disk.is_slow, disk.bug) = (self.plan.has_slow_disks, self.plan.bug);
        let machine = Rc::new(Server {
            disk: Arc::new(disk.into()),
            process: Process::new(&name).into(),
            core: None.into(),
            incarnation: NodeId(chance::number()).into(),
            down_until: 0.into(),
            name,
        });
        self.machines.borrow_mut().push(machine.clone());
        spawn_local(self.clone().supervise(machine.clone()));
        machine
    }

    /// Takes it off the operator's list. It runs on until it is killed.
    pub fn unlist(&self, machine: &Server) {
        self.machines.borrow_mut().retain(|other| other.name != machine.name);
    }

    pub fn machines(&self) -> Vec<Rc<Server>> {
        self.machines.borrow().clone()
    }

    pub fn nodes(&self) -> Vec<RunningNode> {
        self.machines.borrow().iter().filter_map(|machine| machine.node()).collect()
    }

    pub fn any_node(&self) -> Option<RunningNode> {
        Some(self.nodes()).filter(|nodes| !nodes.is_empty()).map(|nodes| chance::pick(&nodes))
    }

    pub fn leader(&self) -> Option<Rc<Server>> {
        self.machines().into_iter().find(|machine| machine.node().is_some_and(|node| node.core.overview().is_ok()))
    }

    /// Whether every machine runs a voter, and all have applied a membership of just those.
    pub fn is_whole(&self) -> bool {
        let nodes = self.nodes();
        let ids = [nodes.iter().map(|node| node.core.id()).collect::<BTreeSet<_>>()];
        let agrees = |node: &RunningNode| {
            node.core.inspect(|raft| {
                let members = &raft.membership_config;
                *members.log_id() <= raft.last_applied && *members.membership().get_joint_config() == ids
            })
        };
        nodes.len() == self.machines.borrow().len() && self.leader().is_some() && nodes.iter().all(agrees)
    }

    pub fn wipe(&self, machine: &Server, millis: u64) {
        journal::note(format_args!("{} is wiped", machine.name));
        journal::count(Effect::Wipe);
        machine.kill(millis);
        let mut disk = machine.disk.lock();
        (disk.medium, disk.damaged) = Default::default();
        if self.plan.bug != Some(Bug::WipedNodeVotes) {
            machine.incarnation.set(NodeId(chance::number()));
        }
    }

    /// Each node's view, for the message of a failure.
    pub fn describe(&self) -> String {
        let describe = |machine: Rc<Server>| match machine.node() {
            Some(node) => format!("\n  {} {}", machine.name, node.core.inspect(ToString::to_string)),
            None => format!("\n  {} is down", machine.name),
        };
        self.machines().into_iter().map(describe).collect()
    }

    async fn supervise(self: Rc<Self>, machine: Rc<Server>) {
        loop {
            journal::pass(chance::within(1..=100)).await;
            if machine.down_until.get() == u64::MAX {
                return;
            }
            if journal::now() < machine.down_until.get() {
                continue;
            }
            let process = Process::new(&machine.name);
            machine.process.replace(process.clone());
            let tasks = LocalSet::new();
            let failure = process.host(tasks.run_until(Box::pin(self.live(&machine)))).await.flatten();
            // Its callers are woken in a fixed order first, since a shard drops its replies in a random one.
            process.kill();
            drop(tasks);
            machine.core.take();
            if let Some(cause) = failure {
                self.judge(&machine, &cause);
            }
        }
    }

    /// One life of a node, as `Node` runs it. Returns the cause if it stops by itself.
    async fn live(&self, machine: &Server) -> Option<String> {
        let process = machine.process();
        let host = Host {
            folder: Handle::root(machine.disk.clone(), process.clone()),
            net: Port::open(self.network.clone(), process.clone()),
            incarnation: machine.incarnation.get(),
        };
        let machines = self.machines();
        let names = machines.iter().map(|it| &it.name);
        let settings = NodeSettings {
            name: machine.name.clone(),
            members: names.chain([&machine.name]).map(|name| (name.clone(), name.clone())).collect(),
            terms: Terms { remember: Millis(chance::pick(&[0, 100, 2000])), ..Terms::default() },
            memory_limit: self.plan.memory_limit,
            disk_limit: Some(self.plan.disk_limit),
            encryption_keys: None,
            heartbeat: NodeSettings::HEARTBEAT,
            snapshot_bytes: self.plan.snapshot_bytes,
        };
        let core = match Core::start(host, settings).await {
            Ok(core) => core,
            Err(error) => return Some(error.to_string()),
        };
        journal::note(format_args!("{} starts as {}", machine.name, core.id()));
        machine.core.replace(Some(core.clone()));
        let failure = tokio::select! {
            biased;
            cause = core.failure() => Some(cause),
            () = async { process.terminate.cancelled().await; core.drain().await } => None,
        };
        core.stop().await;
        failure
    }

    fn judge(&self, machine: &Server, cause: &str) {
        journal::note(format_args!("{} stops: {cause}", machine.name));
        let disk = machine.disk.lock();
        let is_damaged = disk.damaged.iter().any(|path| cause.contains(path));
        let has_cause = is_damaged || disk.errors.iter().any(|error| cause.contains(error));
        drop(disk);
        journal::require(Check::StopsWithCause, has_cause, || format!("{} stopped: {cause}", machine.name));
        if is_damaged {
            journal::count(Effect::DamageFound);
            self.wipe(machine, 0);
        } else {
            machine.kill(if has_cause { 100 } else { 5000 });
        }
    }
}
