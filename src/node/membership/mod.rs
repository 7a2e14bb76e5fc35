//! Who is in the cluster.
//!
//! `formation` forms a new cluster, or asks an existing one for this node's place in it. `admin` is what the leader
//! does when an operator adds or removes a node, or moves the leadership. A new node starts as a learner, which
//! receives the log but has no vote, until `learners` promotes it. `removal` notices when this node is no longer a
//! member.

mod admin;
pub(crate) mod formation;
pub(crate) mod learners;
pub(crate) mod removal;
