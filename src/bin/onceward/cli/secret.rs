//! Where the token, the cluster secret and the encryption keys come from.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use onceward::Secrets;

/// One of the secrets, and its names.
pub struct SecretKind {
    pub variable: &'static str,
    /// The file in the data directory that it is generated into.
    pub generated: &'static str,
}

pub const TOKEN: SecretKind = SecretKind { variable: "ONCEWARD_TOKEN", generated: "token" };
pub const CLUSTER_SECRET: SecretKind = SecretKind { variable: "ONCEWARD_CLUSTER_SECRET", generated: "cluster-secret" };
/// It is never generated, since a key beside the data would protect nothing.
pub const ENCRYPTION_KEY: SecretKind = SecretKind { variable: "ONCEWARD_ENCRYPTION_KEY", generated: "" };

#[derive(Clone)]
pub enum Secret {
    Variable(&'static str),
    File(PathBuf),
}

impl SecretKind {
    pub fn file_variable(&self) -> String {
        format!("{}_FILE", self.variable)
    }

    /// The file that a flag names, else a variable, else the file that the configuration names.
    pub fn choose(&self, flag: Option<PathBuf>, configured: Option<PathBuf>) -> anyhow::Result<Option<Secret>> {
        let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
        let file_variable = self.file_variable();
        Ok(match (flag, variable(self.variable), variable(&file_variable)) {
            (Some(path), _, _) => Some(Secret::File(path)),
            (None, Some(_), Some(_)) => bail!("both {} and {file_variable} are set; unset one", self.variable),
            (None, Some(_), None) => Some(Secret::Variable(self.variable)),
            (None, None, path) => path.map(PathBuf::from).or(configured).map(Secret::File),
        })
    }

    /// `source` as it is now; without one, what the node has generated into `data_dir`, if anything.
    pub fn load(&self, source: Option<&Secret>, data_dir: &Path) -> anyhow::Result<Option<Secrets>> {
        let generated = data_dir.join(self.generated);
        let generated = generated.exists().then_some(Secret::File(generated));
        source.or(generated.as_ref()).map(Secret::read).transpose()
    }
}

impl Secret {
    pub fn read(&self) -> anyhow::Result<Secrets> {
        let text = match self {
            Self::Variable(name) => std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned(),
            Self::File(path) => std::fs::read_to_string(path).with_context(|| format!("cannot read {self}"))?,
        };
        text.parse().with_context(|| self.to_string())
    }
}

impl std::fmt::Display for Secret {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Variable(name) => out.write_str(name),
            Self::File(path) => write!(out, "the secret file {}", path.display()),
        }
    }
}
