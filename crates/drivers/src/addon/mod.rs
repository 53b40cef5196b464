//! An add-on's engine. The driver starts its command, and runs the actions that it declares. It knows nothing else of it.

mod actor;
mod errand;
mod folders;
mod life;
mod probes;
mod run;

use std::{io, net::IpAddr, path::PathBuf, time::Duration};

use ballast_member::{Data, Health, Outcome, Probe, Shutdown, Step};
use ballast_model::{
    Office, Outstanding, Parameters, Peer, Role, Stamp, Uptake,
    addon::{Brief, Hook},
};
pub use run::help_out;
use tokio::{process::Command, sync::watch, time::sleep};

use self::{
    actor::{Actor, Script},
    errand::Receipt,
    life::Life,
};
use crate::{Context, Driver, Environment, files, process};

/// Before new settings count as refused.
const RECONFIGURE_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];

pub struct AddOn {
    command: Vec<String>,
    address: IpAddr,
    name: String,
    receipt: PathBuf,
    done: Option<Stamp>,
    script: watch::Sender<Script>,
    /// Those that the files hold.
    settings: Parameters,
    life: Option<Life>,
}

/// For the pod's other containers, which may start before the agent.
pub fn lay_out_files() -> io::Result<()> {
    folders::seed().and_then(|seed| folders::write(&seed.program, &seed.settings))
}

impl AddOn {
    pub fn new(
        environment: Environment,
        command: Vec<String>,
        address: IpAddr,
        name: String,
    ) -> io::Result<Self> {
        let (seed, receipt) = (folders::seed()?, environment.volume.join("ballast/errand.json"));
        let script =
            Script { brief: Brief { program: seed.program, ..Brief::default() }.into(), ..Script::default() };
        let done = files::read_json::<Receipt>(&receipt)?.map(|it| it.done);
        Ok(Self {
            command,
            address,
            name,
            receipt,
            done,
            script: watch::Sender::new(script),
            settings: seed.settings,
            life: None,
        })
    }

    fn actor(&self) -> Actor {
        Actor(self.script.subscribe())
    }

    /// New scripts are in place before any action hears of them.
    fn take_in(&mut self, context: &Context) -> io::Result<()> {
        let mut script = self.script.borrow().clone();
        script.passwords.extend(context.accounts.iter().map(|it| it.password.expose().to_owned()));
        if let Some(brief) = &context.brief {
            if brief.program != script.brief.program {
                folders::write(&brief.program, &self.settings)?;
            }
            // While a password changes, these are not all in the accounts' Secrets.
            let current = brief.variables.iter().filter(|(name, _)| brief.program.secrets.contains(*name));
            let next = brief.errand_variables.get_key_value("KB_ACCOUNT_PASSWORD");
            script.passwords.extend(current.chain(next).map(|(_, it)| it.expose().to_owned()));
            script.brief = brief.clone();
        }
        self.script.send_if_modified(|known| std::mem::replace(known, script) != *known);
        Ok(())
    }

    fn write_settings(&mut self, settings: &Parameters) -> io::Result<Parameters> {
        folders::write(&self.script.borrow().brief.program, settings)?;
        Ok(std::mem::replace(&mut self.settings, settings.clone()))
    }

    fn launch(&mut self, settings: &Parameters) -> io::Result<()> {
        self.life = None;
        self.write_settings(settings)?;
        let (program, arguments) =
            self.command.split_first().ok_or(io::Error::other("the pod names no command"))?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .envs(self.script.borrow().env().map(|(name, value)| (name, value.expose().to_owned())));
        let life = Life::begin(command, self.actor());
        self.life = Some(life.map_err(|error| io::Error::other(run::why_not(program, &error)))?);
        Ok(())
    }

    async fn stop(&mut self, shutdown: Shutdown) {
        if let Some(life) = self.life.as_mut().filter(|_| shutdown == Shutdown::Clean) {
            life.stop().await;
        }
        self.life = None;
    }

    async fn configure(&mut self, wanted: &Parameters) -> io::Result<Uptake> {
        let (changed, volumes) =
            (crate::changed(wanted, &self.settings), self.script.borrow().brief.program.volumes.clone());
        let needs_restart = |key: &&String| {
            key.split_once('/').and_then(|it| volumes.get(it.0)).is_none_or(|it| it.needs_restart)
        };
        match Vec::from_iter(changed.iter().filter(needs_restart).cloned()) {
            _ if changed.is_empty() => return Ok(Uptake::InForce),
            names if !names.is_empty() => {
                return Ok(Uptake::NeedsRestart(Outstanding { names, in_place: false }));
            }
            _ => {}
        }
        let (actor, before) = (self.actor(), self.settings.clone());
        // Until the action has worked the server counts as having the old ones, since this step may be cut short.
        folders::write(&actor.0.borrow().brief.program, wanted)?;
        let reconfigure =
            async |old, new| actor.perform(Hook::Reconfigure, folders::differences(old, new), |_| None).await;
        let mut outcome = reconfigure(&before, wanted).await;
        for pause in RECONFIGURE_PAUSES {
            if outcome.is_err() {
                sleep(pause).await;
                outcome = reconfigure(&before, wanted).await;
            }
        }
        let Err(mishap) = outcome else { return self.write_settings(wanted).map(|_| Uptake::InForce) };
        // It may have taken some of them.
        self.write_settings(&before)?;
        let _ = reconfigure(wanted, &before).await;
        Ok(Uptake::Refused(format!("{}: {}", Hook::Reconfigure.name(), mishap.evidence)))
    }

    /// Starts what is due, and says how the server is once it counts as started.
    async fn tend(&mut self, context: &Context) -> Option<Peer> {
        let life = self.life.as_mut()?;
        if !life.has_started(self.address).await {
            return None;
        }
        self.done = life.take_done().or(self.done);
        let assignment = context.assignment.as_ref();
        let ordered = assignment.and_then(|it| it.agenda.as_ref()?.errand.as_ref());
        life.probe(ordered.is_some() || assignment.is_some_and(|it| it.office == Office::Yielding));
        // The errand's variables are not on the volume, so after a restart it waits for the operator.
        let own = ordered.filter(|it| {
            it.runners.contains(&self.name.as_str().into())
                && Some(it.stamp) != self.done
                && context.brief.is_some()
        });
        life.work_on(own, &self.receipt);
        Some(life.peer(self.done))
    }
}

impl Driver for AddOn {
    /// What the volume holds is the engine's affair.
    fn data(&self) -> Data {
        Data::Usable
    }

    fn discard(&mut self) -> io::Result<()> {
        Ok(())
    }

    async fn perform(&mut self, step: &Step, context: &Context) -> Outcome {
        let outcome = match step {
            Step::Stop(shutdown) => {
                self.stop(*shutdown).await;
                Ok(Outcome::Done)
            }
            _ if let Err(error) = self.take_in(context) => Err(error),
            Step::Launch => self.launch(&context.configuration.parameters).map(|()| Outcome::Done),
            Step::Configure(wanted) => self.configure(&wanted.parameters).await.map(Outcome::Configured),
            _ => Err(io::Error::other("an add-on has no such step")),
        };
        outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string()))
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        if let Err(error) = self.take_in(context) {
            tracing::warn!(%error, "could not write the scripts");
        }
        if self.life.as_mut().is_none_or(|life| life.server.status().is_some()) {
            let words = process::last_words(self.life.take().map(|life| life.server)).await;
            let script = self.script.borrow();
            let (status, lines) = words.split_once('\n').unwrap_or((&words, ""));
            return Health::Exited(format!("{status}\n{}", script.last_lines(lines))).into();
        }
        let Some(peer) = self.tend(context).await else { return Health::Starting.into() };
        let others = context
            .circle
            .iter()
            .flat_map(|it| it.own.members.values())
            .filter(|it| it.address.is_some_and(|it| it != self.address));
        let has_followers = peer.role == Some(Role::Primary)
            && self.actor().action(Hook::Switchover).is_some()
            && others.count() > 0;
        Health::Peer { peer, has_followers, has_chores: false }.into()
    }

    async fn exited(&mut self) {
        match &mut self.life {
            Some(life) => life.server.wait().await,
            None => std::future::pending().await,
        }
    }
}
