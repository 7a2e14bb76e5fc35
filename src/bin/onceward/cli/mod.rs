//! The command line.
//!
//! This file parses the arguments and starts a verb. Most verbs have a file of their name. `serve` runs a node and a
//! gateway, with the settings that `settings` reads. The operators' verbs call a running node's API port, which
//! `target` finds.

mod check;
mod demo;
mod dev;
mod gateway_flags;
mod keys;
mod logs;
mod member;
mod schemes;
mod secret;
mod serve;
mod settings;
mod snapshot;
mod status;
mod target;
mod variables;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::check::CheckArgs;
use self::demo::DemoArgs;
use self::dev::{DevArgs, command};
use self::keys::KeysAction;
use self::member::{LeaderAction, MemberAction};
use self::schemes::SchemesAction;
use self::settings::ServeFlags;
use self::snapshot::SnapshotAction;
use self::target::Target;
use crate::chaos::{ChaosArgs, run};
use crate::support::{output, process};

/// Idempotency-Key for any HTTP API, on a replicated store with no external database.
#[derive(Parser)]
#[command(name = "onceward", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    /// Exit when standard input closes, which it does when the parent dies
    #[arg(long, global = true, hide = true)]
    supervised: bool,
}

const EXAMPLES: &str = "\
Examples:
  onceward dev
  onceward serve --gateway 127.0.0.1:8080 --upstream http://127.0.0.1:3000 --caller api-key
  onceward status --config cluster/n1.toml

`onceward help VERB` has each verb's options and examples.";

#[derive(Subcommand)]
enum Verb {
    /// Run three nodes and the demo API on this machine
    Dev(DevArgs),
    /// Run one node: the store, its API and, with an upstream, the gateway
    #[command(after_help = serve::EXAMPLES)]
    Serve(ServeFlags),
    /// Check the settings, and print which routes need a key
    Check(CheckArgs),
    /// Show the members, the keys, and how long memory and disk will last
    #[command(after_help = status::EXAMPLES)]
    Status(Target),
    /// List, inspect and settle keys
    #[command(after_help = keys::EXAMPLES)]
    Keys(ClusterVerb<KeysAction>),
    /// List and retire the settings that keys were made under
    #[command(after_help = schemes::EXAMPLES)]
    Schemes(ClusterVerb<SchemesAction>),
    /// List, add and remove members
    #[command(after_help = member::EXAMPLES)]
    Member(ClusterVerb<MemberAction>),
    /// Move the leadership
    #[command(after_help = member::LEADER_EXAMPLES)]
    Leader(ClusterVerb<LeaderAction>),
    /// Back up and restore
    #[command(after_help = snapshot::EXAMPLES)]
    Snapshot(ClusterVerb<SnapshotAction>),
    /// Break a cluster of its own under traffic, and check that the promises hold
    Chaos(ChaosArgs),
    /// Run the demo payments API alone, with no gateway
    Demo(DemoArgs),
    /// Print a shell's completion script
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

const COMPLETION_EXAMPLES: &str = "\
Examples:
  onceward completions bash > ~/.local/share/bash-completion/completions/onceward
  onceward completions zsh > ~/.zfunc/_onceward
  onceward completions fish > ~/.config/fish/completions/onceward.fish";

/// A verb with actions of its own, which all talk to a cluster.
#[derive(clap::Args)]
struct ClusterVerb<A: Subcommand> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    target: Target,
}

impl Verb {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Verb::Dev(args) => command::run(args).await,
            Verb::Serve(flags) => serve::run(flags).await,
            Verb::Check(args) => check::run(args).await,
            Verb::Status(target) => status::run(&target).await,
            Verb::Keys(ClusterVerb { action, target }) => keys::run(action, &target).await,
            Verb::Schemes(ClusterVerb { action, target }) => schemes::run(action, &target).await,
            Verb::Member(ClusterVerb { action, target }) => member::run(action, &target).await,
            Verb::Leader(ClusterVerb { action, target }) => member::run_leader(action, &target).await,
            Verb::Snapshot(ClusterVerb { action, target }) => snapshot::run(action, &target).await,
            Verb::Chaos(args) => run(args).await,
            Verb::Demo(args) => demo::run(args).await,
            Verb::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "onceward", &mut script);
                output::write(&script)
            }
        }
    }
}

pub fn main() -> ExitCode {
    let cli = parse();
    if cli.supervised {
        process::exit_with_parent();
    }
    // One core is left to the node's own thread. Workers that outnumber the free cores only pass work back and forth.
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(cli.verb.run());
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logs::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

fn parse() -> Cli {
    let command = Cli::command().mut_subcommands(with_examples_on_actions);
    let matches =
        variables::check_spelling(&command).and_then(|()| variables::without_empty(command).try_get_matches());
    matches.and_then(|matches| Cli::from_arg_matches(&matches)).unwrap_or_else(|mut error| {
        variables::name_in(&mut error);
        error.exit()
    })
}

/// `keys settle --help` ends with the examples of `keys`.
fn with_examples_on_actions(verb: clap::Command) -> clap::Command {
    let examples = verb.get_after_help().cloned().unwrap_or_default();
    verb.mut_subcommands(|action| action.after_help(examples.clone()))
}
