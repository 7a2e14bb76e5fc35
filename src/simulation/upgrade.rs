//! A directory of format 1 is upgraded while the node is stopped at each change to its disk in turn.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;

use super::clients::Clients;
use super::disk::{Blast, Fuse, Handle};
use super::journal::{pass, until};
use super::plan::PATIENCE;
use super::process::Process;
use super::run::simulate;
use super::scenarios::assert_clean;
use super::story;
use crate::disk::Folder;
use crate::record::{Action, Command, Key, KeyState, Outcome};
use crate::store::StoreRequest;

fn copy(from: &Path, to: &(dyn Folder + 'static)) {
    let mut names = Vec::from_iter(from.read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
    names.sort();
    for name in names {
        let (path, name) = (from.join(&name), name.to_str().unwrap());
        if path.is_dir() {
            copy(&path, &*to.folder(name).unwrap());
        } else {
            to.replace(name, &std::fs::read(path).unwrap()).unwrap();
        }
    }
}

async fn check_keys(clients: &Clients) {
    let node = clients.cluster.any_node().unwrap();
    for part in ["snapshot", "log"] {
        let key = |state| Key::new("caller", &format!("{part}-{state}")).unwrap().id;
        for (name, state) in [
            ("completed", KeyState::Completed),
            ("running", KeyState::InFlight),
            ("held", KeyState::Unknown),
            ("expired", KeyState::Expired),
            ("released", KeyState::Absent),
        ] {
            let lookup = StoreRequest::Command(Command { key: key(name), action: Action::Lookup });
            let found = clients.send(&lookup, None).await;
            assert!(matches!(&found, Some(Outcome::Found(it)) if it.state == state), "{part}-{name}: {found:?}");
        }
        let result = node.core.table.result(key("completed"), |_| true).await.unwrap().unwrap();
        assert_eq!(result.1.body(), format!("{part}-completed"));
    }
}

/// Says whether the upgrade made enough changes for the fuse to go off.
fn upgrade(fuse: Fuse) -> bool {
    let went_off = Cell::new(false);
    let story = async |clients: &Rc<Clients>| {
        let (cluster, machine) = (&clients.cluster, &clients.cluster.machines()[0]);
        let root = Handle::root(machine.disk.clone(), Process::new("operator"));
        copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/embedded/fixtures/format-1"), &*root);
        let snapshot = root.folder("snapshot").unwrap();
        machine.disk.lock().fuse = Some(fuse);
        let is_old = |name: &String| name.ends_with(".results") || name.ends_with(".markers");
        assert!(until(PATIENCE, || !snapshot.list().unwrap().iter().any(is_old)).await, "{fuse:?}");
        went_off.set(machine.disk.lock().fuse.take().is_none());
        for _ in ["upgraded", "restarted"] {
            pass(500).await;
            assert!(story::await_whole(cluster).await, "{fuse:?}");
            check_keys(clients).await;
            machine.cut_power(0);
        }
    };
    let journal = simulate(0, |plan| (plan.size, plan.memory_limit, plan.disk_limit) = (1, 1 << 30, 1 << 30), story);
    assert_clean(&journal);
    went_off.get()
}

#[test]
fn an_upgrade_from_format_1_survives_a_crash_at_any_point() {
    for blast in [Blast::PowerCut, Blast::Kill, Blast::FailedSync] {
        let points = (0..).take_while(|&changes_left| upgrade(Fuse { changes_left, spares_frames: false, blast }));
        assert!(points.count() >= 5, "{blast:?}");
    }
}
