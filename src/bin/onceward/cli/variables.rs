//! `ONCEWARD_*` variables as people really set them.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::secret::{CLUSTER_SECRET, ENCRYPTION_KEY, TOKEN};

/// Refuses a variable that is one slip from one of ours. Others are left alone, since Kubernetes sets some by itself.
pub fn check_spelling(command: &clap::Command) -> Result<(), clap::Error> {
    let mut known: Vec<String> = declared(command);
    for secret in [TOKEN, CLUSTER_SECRET, ENCRYPTION_KEY] {
        known.extend([secret.variable.to_owned(), secret.file_variable()]);
    }
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| !known.contains(name)) {
        let upper = name.to_uppercase();
        if let Some(meant) = known.iter().find(|known| strsim::osa_distance(&upper, known) <= 1) {
            let message = format!("the variable {name} is not a setting; did you mean {meant}?\n");
            return Err(clap::Error::raw(ErrorKind::UnknownArgument, message));
        }
    }
    Ok(())
}

fn declared(command: &clap::Command) -> Vec<String> {
    let own = command.get_arguments().filter_map(|arg| Some(arg.get_env()?.to_str()?.to_owned()));
    own.chain(command.get_subcommands().flat_map(declared)).collect()
}

/// `ONCEWARD_X=`, as templates and compose files leave it, means that the variable is not set.
pub fn without_empty(command: clap::Command) -> clap::Command {
    let is_empty = |arg: &clap::Arg| arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    command.mut_args(|arg| if is_empty(&arg) { arg.env(None) } else { arg }).mut_subcommands(without_empty)
}

/// clap blames the flag even when the bad value came from the flag's variable.
pub fn name_in(error: &mut clap::Error) {
    let (Some(flag), Some(value)) = (error.get(ContextKind::InvalidArg), error.get(ContextKind::InvalidValue)) else {
        return;
    };
    let (flag, value) = (flag.to_string(), value.to_string());
    let Some((long, _)) = flag.trim_start_matches('-').split_once(' ') else { return };
    let variable = format!("ONCEWARD_{}", long.replace('-', "_").to_uppercase());
    if std::env::var(&variable).is_ok_and(|set| set.contains(&value)) {
        error.insert(ContextKind::InvalidArg, ContextValue::String(format!("{flag}' or '{variable}")));
    }
}
