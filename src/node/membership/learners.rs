//! Makes a learner a voter once it has caught up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::admin::MembershipChange;
use crate::node::core::Core;
use crate::raft::protocol::Progress;

/// Gives each learner its vote once it has caught up, in place of any earlier incarnation of its name.
pub(crate) async fn promote_learners(core: Arc<Core>) {
    const CHECK: Duration = Duration::from_millis(200);
    // What the leader had applied one check ago. Under load a learner never has the very last entry.
    let mut target: Option<(Option<u64>, Instant)> = None;
    loop {
        sleep(CHECK).await;
        let _changing = core.changing.lock().await;
        let Ok(overview) = core.overview() else { continue };
        let configs = core.inspect(|raft| raft.membership_config.membership().get_joint_config().clone());
        // A leader that fell in the middle of a change leaves it to the next to finish.
        if let [_, goal] = configs.as_slice() {
            let _ = core.change(MembershipChange::ReplaceAllVoters(goal.clone())).await;
            continue;
        }
        let earlier = target.replace((overview.applied, Instant::now()));
        let Some((target, _)) = earlier.filter(|(_, at)| at.elapsed() < CHECK * 5) else { continue };
        let is_ready = |it: &Progress| !it.is_voter && it.is_reachable && it.matched.is_some() && it.matched >= target;
        let Some((&learner, ready)) = overview.members.iter().find(|(_, progress)| is_ready(progress)) else {
            continue;
        };
        let stays = |id, it: &Progress| id == learner || (it.is_voter && it.member.name != ready.member.name);
        let voters: BTreeMap<_, _> = overview.members.iter().filter(|(id, it)| stays(**id, it)).collect();
        if overview.has_quorum_of(stays)
            && core.change(MembershipChange::ReplaceAllVoters(voters.into_keys().copied().collect())).await.is_ok()
        {
            tracing::info!("{} has caught up, and now votes", ready.member.name);
        }
    }
}
