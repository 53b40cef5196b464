//! An add-on's engine. The driver starts its command, and runs the actions that it declares. It knows nothing else of it.

mod actor;
mod errand;
mod folders;
mod probes;
mod run;

use std::{io, net::IpAddr, path::PathBuf, time::Duration};

use ballast_member::{Data, Health, Outcome, Probe, Shutdown, Step};
use ballast_model::{
    Office, Outstanding, Parameters, Peer, Role, Stamp, Uptake,
    addon::{Brief, Conduct, Hook},
};
pub use run::help_out;
use rustix::process::Signal;
use tokio::{
    net::TcpStream,
    process::Command,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use self::{
    actor::{Actor, Script},
    errand::{Attempt, Receipt},
    probes::Finding,
};
use crate::{
    Context, Driver, Environment, files,
    process::{self, Family, Process},
};

/// With a handover before it, this fills the pod's grace.
const STOPPING: Duration = Duration::from_secs(35);
/// Some servers listen only after an action, so after this long the actions begin all the same.
const LISTENING: Duration = Duration::from_secs(60);
/// One with no port counts as started once it has lived this long.
const SETTLING: Duration = Duration::from_secs(2);
const CONNECT: Duration = Duration::from_secs(1);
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

/// What ends with the server's process.
struct Life {
    server: Process,
    family: Family,
    started: Instant,
    has_listened: bool,
    /// Of the role, and of availability.
    probes: Option<[probes::Probe; 2]>,
    is_urgent: watch::Sender<bool>,
    attempt: Option<Attempt>,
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
        let (server, family) = Process::spawn_quoting_all(command)
            .map_err(|error| io::Error::other(run::why_not(program, &error)))?;
        self.life = Some(Life {
            server,
            family,
            started: Instant::now(),
            has_listened: false,
            probes: None,
            is_urgent: watch::Sender::default(),
            attempt: None,
        });
        Ok(())
    }

    async fn stop(&mut self, shutdown: Shutdown) {
        if let Some(life) = self.life.as_mut().filter(|_| shutdown == Shutdown::Clean) {
            (life.probes, life.attempt) = (None, None);
            life.family.signal(Signal::TERM);
            // A script may end before the server that it started.
            let all_ended = async {
                life.server.wait().await;
                while life.family.is_alive() {
                    sleep(Duration::from_millis(20)).await;
                }
            };
            let _ = timeout(STOPPING, all_ended).await;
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

    /// Starts what is due, and returns whether the server counts as started.
    async fn tend(&mut self, context: &Context) -> bool {
        let (actor, port) = (self.actor(), self.script.borrow().brief.program.port);
        let Some(life) = &mut self.life else { return false };
        life.has_listened = match port {
            _ if life.has_listened => true,
            Some(port) => {
                matches!(timeout(CONNECT, TcpStream::connect((self.address, port))).await, Ok(Ok(_)))
            }
            None => life.started.elapsed() > SETTLING,
        };
        if !life.has_listened && life.started.elapsed() < LISTENING {
            return false;
        }
        let start = |hook| probes::Probe::start(hook, actor.clone(), life.is_urgent.subscribe());
        life.probes.get_or_insert_with(|| [Hook::RoleProbe, Hook::AvailableProbe].map(start));
        if let Some(attempt) = life.attempt.take_if(|it| *it.outcome.borrow() == Some(Ok(()))) {
            self.done = Some(attempt.stamp);
        }
        let (assignment, agenda) =
            (context.assignment.as_ref(), context.assignment.as_ref().and_then(|it| it.agenda.as_ref()));
        let ordered = agenda.and_then(|it| it.errand.as_ref());
        let is_urgent = ordered.is_some() || assignment.is_some_and(|it| it.office == Office::Yielding);
        life.is_urgent.send_if_modified(|known| std::mem::replace(known, is_urgent) != is_urgent);
        // The errand's variables are not on the volume, so after a restart it waits for the operator.
        let own = ordered.filter(|it| {
            it.runners.contains(&self.name.as_str().into())
                && Some(it.stamp) != self.done
                && context.brief.is_some()
        });
        if own.map(|it| it.stamp) != life.attempt.as_ref().map(|it| it.stamp) {
            life.attempt = own.map(|errand| Attempt::start(errand, actor, self.receipt.clone()));
        }
        true
    }

    fn peer(&self, life: &Life) -> Peer {
        let (script, mut conduct) = (self.script.borrow(), Conduct { done: self.done, ..Conduct::default() });
        let program = &script.brief.program;
        let mut waits_for =
            program.port.filter(|_| !life.has_listened).map(|port| format!("nothing listens on port {port}"));
        for (hook, probe) in
            [Hook::RoleProbe, Hook::AvailableProbe].into_iter().zip(life.probes.iter().flatten())
        {
            let why = match probe.finding.borrow().clone() {
                Finding::Passes(_, _) if hook == Hook::AvailableProbe || program.roles.is_empty() => continue,
                Finding::Passes(role, words) if role.is_empty() => {
                    format!("its roleProbe names no role\n{words}")
                }
                Finding::Passes(role, _) => {
                    conduct.role = Some(role);
                    continue;
                }
                Finding::Unknown => format!("its {} has not answered yet", hook.name()),
                Finding::Early(mishap) => format!("{}: {}", hook.name(), mishap.evidence),
                Finding::Fails(mishap) => conduct.failures.entry(hook).or_insert(mishap.evidence).clone(),
            };
            waits_for.get_or_insert(why);
        }
        conduct.failures.extend(
            life.attempt
                .as_ref()
                .and_then(|it| Some((it.hook, it.outcome.borrow().clone()?.err()?.evidence))),
        );
        let role = conduct
            .role
            .as_ref()
            .map(|it| if program.roles.first() == Some(it) { Role::Primary } else { Role::Secondary });
        let is_working = waits_for.is_none();
        Peer {
            role,
            is_working,
            is_electable: is_working,
            waits_for,
            conduct: Some(conduct.into()),
            ..Peer::default()
        }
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
        let has_started = self.tend(context).await;
        let Some(peer) = self.life.as_ref().filter(|_| has_started).map(|life| self.peer(life)) else {
            return Health::Starting.into();
        };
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
