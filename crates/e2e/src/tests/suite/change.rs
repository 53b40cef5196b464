//! One change of a cluster, in each of the ways that a user can ask for it.

use anyhow::{Result, bail};
use ballast_api::operations::OpsPhase;
use serde_json::{Value, json};

use crate::harness::{Database, Dialect, Engine, Request, Setting};

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Edit,
    /// An OpsRequest. For a `postgresql` the command line makes it, so that the lifecycles cover that too.
    Request,
}

impl Way {
    pub fn name<E: Engine>(self) -> &'static str {
        match (self, E::DIALECT) {
            (Self::Edit, _) => "edit",
            (Self::Request, Dialect::KubeBlocks) => "request",
            (Self::Request, Dialect::Zalando) => "command",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Set(&'a Setting),
    Resize { cpu: &'a str, memory: &'a str },
    Expand { gibibytes: u64 },
    Upgrade(&'a str),
    Stop,
    Start { members: usize },
    Scale { from: usize, to: usize },
    Restart,
    SwitchOver { from: &'a str, to: &'a str },
}

impl Change<'_> {
    /// Returns once it is in force.
    pub async fn make<E: Engine>(self, db: &Database<E>, way: Way) -> Result<()> {
        match (way, E::DIALECT) {
            (Way::Edit, _) => {
                let (field, value) = self.edit(E::DIALECT)?;
                db.edit(&field, value).await?;
                db.at_rest().await
            }
            (Way::Request, Dialect::KubeBlocks) => db.operate(self.request(E::DIALECT)).await,
            (Way::Request, Dialect::Zalando) => self.command(db).await,
        }
    }

    /// Requests it, and expects a refusal with these words.
    pub async fn is_refused<E: Engine>(self, db: &Database<E>, words: &str) -> Result<()> {
        db.submit(self.request(E::DIALECT)).await?.ends(OpsPhase::Failed, words).await.map(drop)
    }

    fn edit(self, dialect: Dialect) -> Result<(String, Value)> {
        let (field, value) = match (self, dialect) {
            (Self::Set(Setting { name, value }), _) => {
                return Ok((format!("parameters/{name}"), json!(value)));
            }
            (Self::Resize { cpu, memory }, Dialect::KubeBlocks) => ("resources", limits(cpu, memory)),
            (Self::Resize { cpu, memory }, Dialect::Zalando) => {
                let amounts = json!({"cpu": cpu, "memory": memory});
                ("resources", json!({"requests": amounts, "limits": amounts}))
            }
            (Self::Expand { gibibytes }, Dialect::KubeBlocks) => {
                ("volumeClaimTemplates/0/spec/resources/requests/storage", json!(format!("{gibibytes}Gi")))
            }
            (Self::Expand { gibibytes }, Dialect::Zalando) => {
                ("volume/size", json!(format!("{gibibytes}Gi")))
            }
            (Self::Upgrade(version), _) => ("serviceVersion", json!(version)),
            (Self::Stop, Dialect::KubeBlocks) => ("stop", json!(true)),
            (Self::Stop, Dialect::Zalando) => ("replicas", json!(0)),
            (Self::Start { .. }, Dialect::KubeBlocks) => ("stop", json!(false)),
            (Self::Start { members }, Dialect::Zalando) => ("replicas", json!(members)),
            (Self::Scale { to, .. }, _) => ("replicas", json!(to)),
            (Self::Restart | Self::SwitchOver { .. }, _) => bail!("no field of the spec asks for that"),
        };
        Ok((field.into(), value))
    }

    fn request(self, dialect: Dialect) -> Request {
        match self {
            Self::Set(setting) => Request::configure(setting),
            Self::Resize { cpu, memory } => Request::resize(limits(cpu, memory)),
            Self::Expand { gibibytes } => {
                let volume = if dialect == Dialect::Zalando { "pgdata" } else { "data" };
                Request::expand_volume(volume, &format!("{gibibytes}Gi"))
            }
            Self::Upgrade(version) => Request::upgrade(version),
            Self::Stop => Request::stop(),
            Self::Start { .. } => Request::start(),
            Self::Scale { from, to } => {
                let direction = if to > from { "scaleOut" } else { "scaleIn" };
                Request::scale(json!({direction: {"replicaChanges": from.abs_diff(to)}}))
            }
            Self::Restart => Request::restart(),
            Self::SwitchOver { from, to } => Request::switch_over(from, to),
        }
    }

    async fn command<E: Engine>(self, db: &Database<E>) -> Result<()> {
        let words = match self {
            Self::Set(Setting { name, value }) => format!("configure --set={name}={value}"),
            Self::Resize { cpu, memory } => format!("vscale --cpu={cpu} --memory={memory}"),
            Self::Expand { gibibytes } => format!("volume-expand --storage={gibibytes}Gi"),
            Self::Upgrade(version) => format!("upgrade --service-version={version}"),
            Self::Stop => "stop".into(),
            Self::Start { .. } => "start".into(),
            Self::Scale { from, to } if to > from => format!("scale-out --replicas={}", to - from),
            Self::Scale { from, to } => format!("scale-in --replicas={}", from - to),
            Self::Restart => "restart".into(),
            Self::SwitchOver { to, .. } => format!("promote --candidate={to}"),
        };
        db.site.ballast(&format!("cluster {words} {} --auto-approve --wait", db.name)).await.map(drop)
    }
}

fn limits(cpu: &str, memory: &str) -> Value {
    json!({"limits": {"cpu": cpu, "memory": memory}})
}
