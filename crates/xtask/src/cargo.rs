//! Building with cargo, and finding what it built.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ballast_lab::image::OperatorBinaries;
use serde::Deserialize;

/// What the operator's image holds.
pub const PRODUCT: [&str; 3] =
    ["--package=ballast-operator", "--package=ballast-agent", "--package=ballast-gateway"];

/// The programs of one build, by name.
pub struct Binaries(BTreeMap<String, PathBuf>);

#[derive(Deserialize)]
struct Artifact {
    target: Target,
    executable: PathBuf,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

impl Binaries {
    pub fn get(&self, name: &str) -> Result<PathBuf> {
        self.0.get(name).cloned().with_context(|| format!("the build made no program named {name}"))
    }

    pub fn operator(&self) -> Result<OperatorBinaries> {
        Ok(OperatorBinaries {
            operator: self.get("ballast-operator")?,
            agent: self.get("ballast-agent")?,
            gateway: self.get("ballast-gateway")?,
        })
    }
}

pub fn command() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` sets these for xtask. Build scripts that watch them would run again on every switch
    // between this command and a plain cargo, and rebuild all that depends on them.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command.current_dir(crate::root());
    command
}

pub fn build<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<Binaries> {
    build_only(["--bins"].into_iter().chain(arguments))
}

/// The arguments say which programs.
pub fn build_only<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<Binaries> {
    let mut cargo = command();
    cargo.args(["build", "--message-format=json-render-diagnostics"]).args(arguments);
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");
    Ok(binaries_in(&String::from_utf8_lossy(&output.stdout)))
}

fn binaries_in(messages: &str) -> Binaries {
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    Binaries(artifacts.map(|artifact| (artifact.target.name, artifact.executable)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_does_not_hide_the_program_of_the_same_name() {
        let messages = r#"{"reason":"compiler-artifact","target":{"name":"ballast"},"executable":"/out/ballast"}
{"reason":"compiler-artifact","target":{"name":"ballast"},"executable":null}
{"reason":"build-finished","success":true}"#;
        let binaries = binaries_in(messages);
        assert_eq!(binaries.get("ballast").unwrap(), PathBuf::from("/out/ballast"));
        assert!(binaries.get("ballast-agent").is_err());
    }
}
