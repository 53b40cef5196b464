//! An add-on's engine. The driver starts its command, and runs the actions that it declares. It knows nothing else of it.

mod executor;
mod folders;
mod pending;
mod probes;
mod run;
mod runtime;

use std::{io, net::IpAddr, path::PathBuf, time::Duration};

use async_trait::async_trait;
use ballast_model::{
    Parameters, Role,
    addon::{AddOnInputs, Hook},
};
use ballast_protocol::{
    AssignmentVersion, ConfigStatus, GroupPhase, Outstanding,
    elected::{Launch, Peer},
    member::{Configuration, Data, Health, Probe, Shutdown},
};
use tokio::{process::Command, sync::watch, time::sleep};

use self::{
    executor::{ActionInputs, Executor},
    pending::Receipt,
    runtime::Runtime,
};
use crate::{Context, Environment, SelfElecting, Server, StepResult, files, process};

pub use run::help_out;
/// Before new settings count as refused.
const RECONFIGURE_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];

pub struct AddOn {
    command: Vec<String>,
    address: IpAddr,
    name: String,
    receipt: PathBuf,
    done: Option<AssignmentVersion>,
    inputs: watch::Sender<ActionInputs>,
    /// Those that the files hold.
    settings: Parameters,
    runtime: Option<Runtime>,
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
        let inputs = ActionInputs {
            addon_inputs: AddOnInputs { program: seed.program, ..AddOnInputs::default() }.into(),
            ..ActionInputs::default()
        };
        let done = files::read_json::<Receipt>(&receipt)?.map(|it| it.done);
        Ok(Self {
            command,
            address,
            name,
            receipt,
            done,
            inputs: watch::Sender::new(inputs),
            settings: seed.settings,
            runtime: None,
        })
    }

    fn executor(&self) -> Executor {
        Executor(self.inputs.subscribe())
    }

    /// New scripts are in place before any action hears of them.
    fn take_in(&mut self, context: &Context) -> io::Result<()> {
        let mut inputs = self.inputs.borrow().clone();
        inputs.passwords.extend(context.accounts.iter().map(|it| it.password.expose().to_owned()));
        if let Some(addon_inputs) = &context.addon_inputs {
            if addon_inputs.program != inputs.addon_inputs.program {
                folders::write(&addon_inputs.program, &self.settings)?;
            }
            // While a password changes, these are not all in the accounts' Secrets.
            let current = addon_inputs
                .variables
                .iter()
                .filter(|(name, _)| addon_inputs.program.secrets.contains(*name));
            let next = addon_inputs.pending_variables.get_key_value("KB_ACCOUNT_PASSWORD");
            inputs.passwords.extend(current.chain(next).map(|(_, it)| it.expose().to_owned()));
            inputs.addon_inputs = addon_inputs.clone();
        }
        self.inputs.send_if_modified(|known| std::mem::replace(known, inputs) != *known);
        Ok(())
    }

    fn write_settings(&mut self, settings: &Parameters) -> io::Result<Parameters> {
        folders::write(&self.inputs.borrow().addon_inputs.program, settings)?;
        Ok(std::mem::replace(&mut self.settings, settings.clone()))
    }

    fn start_server(&mut self, settings: &Parameters) -> io::Result<()> {
        self.runtime = None;
        self.write_settings(settings)?;
        let (program, arguments) =
            self.command.split_first().ok_or(io::Error::other("the pod names no command"))?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .envs(self.inputs.borrow().env().map(|(name, value)| (name, value.expose().to_owned())));
        let runtime = Runtime::begin(command, self.executor());
        self.runtime = Some(runtime.map_err(|error| io::Error::other(run::why_not(program, &error)))?);
        Ok(())
    }

    async fn reconfigure(&mut self, wanted: &Parameters) -> io::Result<ConfigStatus> {
        let (changed, volumes) = (
            crate::changed(wanted, &self.settings),
            self.inputs.borrow().addon_inputs.program.volumes.clone(),
        );
        let needs_restart = |key: &&String| {
            key.split_once('/').and_then(|it| volumes.get(it.0)).is_none_or(|it| it.needs_restart)
        };
        match Vec::from_iter(changed.iter().filter(needs_restart).cloned()) {
            _ if changed.is_empty() => return Ok(ConfigStatus::InForce),
            names if !names.is_empty() => {
                return Ok(ConfigStatus::NeedsRestart(Outstanding { names, in_place: false }));
            }
            _ => {}
        }
        let (executor, before) = (self.executor(), self.settings.clone());
        // Until the action has worked the server counts as having the old ones, since this step may be cut short.
        folders::write(&executor.0.borrow().addon_inputs.program, wanted)?;
        let reconfigure = async |old, new| {
            executor.perform(Hook::Reconfigure, folders::differences(old, new), |_| None).await
        };
        let mut outcome = reconfigure(&before, wanted).await;
        for pause in RECONFIGURE_PAUSES {
            if outcome.is_err() {
                sleep(pause).await;
                outcome = reconfigure(&before, wanted).await;
            }
        }
        let Err(error) = outcome else { return self.write_settings(wanted).map(|_| ConfigStatus::InForce) };
        // It may have taken some of them.
        self.write_settings(&before)?;
        let _ = reconfigure(wanted, &before).await;
        Ok(ConfigStatus::Refused(format!("{}: {}", Hook::Reconfigure.name(), error.evidence)))
    }

    /// Starts what is due, and says how the server is once it counts as started.
    async fn run_due(&mut self, context: &Context) -> Option<Peer> {
        let runtime = self.runtime.as_mut()?;
        if !runtime.has_started(self.address).await {
            return None;
        }
        self.done = runtime.take_done().or(self.done);
        let assignment = context.assignment.as_ref();
        let ordered = assignment.and_then(|it| it.actions()?.pending.as_ref());
        runtime
            .probe(ordered.is_some() || assignment.is_some_and(|it| it.phase() == GroupPhase::SwitchingOver));
        // A pending action's variables are not on the volume, so after a restart the action waits for the operator.
        let own = ordered.filter(|it| {
            it.is_due_on(&self.name.as_str().into(), self.done) && context.addon_inputs.is_some()
        });
        runtime.work_on(own, &self.receipt);
        Some(runtime.peer(self.done))
    }
}

#[async_trait(?Send)]
impl Server for AddOn {
    /// What the volume holds is the engine's affair.
    fn data(&self) -> Data {
        Data::Usable
    }

    fn discard(&mut self) -> io::Result<()> {
        Ok(())
    }

    async fn initialize(&mut self, _: &Context) -> StepResult {
        Ok(())
    }

    async fn stop(&mut self, shutdown: Shutdown, _: &Context) -> StepResult {
        if let Some(runtime) = self.runtime.as_mut().filter(|_| shutdown == Shutdown::Clean) {
            runtime.stop().await;
        }
        self.runtime = None;
        Ok(())
    }

    async fn configure(&mut self, wanted: &Configuration, context: &Context) -> StepResult<ConfigStatus> {
        self.take_in(context)?;
        Ok(self.reconfigure(&wanted.parameters).await?)
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        if let Err(error) = self.take_in(context) {
            tracing::warn!(%error, "could not write the scripts");
        }
        if self.runtime.as_mut().is_none_or(|runtime| runtime.server.status().is_some()) {
            let words = process::last_words(self.runtime.take().map(|runtime| runtime.server)).await;
            let inputs = self.inputs.borrow();
            let (status, lines) = words.split_once('\n').unwrap_or((&words, ""));
            return Health::Exited(format!("{status}\n{}", inputs.last_lines(lines))).into();
        }
        let Some(peer) = self.run_due(context).await else { return Health::Starting.into() };
        let others = context
            .address_book
            .iter()
            .flat_map(|it| it.own.members.values())
            .filter(|it| it.address.is_some_and(|it| it != self.address));
        let has_followers = peer.role == Some(Role::Primary)
            && self.executor().action(Hook::Switchover).is_some()
            && others.count() > 0;
        Health::Peer { peer, has_followers, needs_reconcile: false }.into()
    }

    async fn exited(&mut self) {
        match &mut self.runtime {
            Some(runtime) => runtime.server.wait().await,
            None => std::future::pending().await,
        }
    }

    fn as_self_electing(&mut self) -> Option<&mut dyn SelfElecting> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl SelfElecting for AddOn {
    async fn launch(&mut self, context: &Context) -> StepResult<Launch> {
        self.take_in(context)?;
        self.start_server(&context.configuration.parameters)?;
        Ok(Launch::Started)
    }

    async fn reconcile(&mut self, _: &Context) -> StepResult {
        // Actions run beside the steps, and each probe starts the one that is due.
        Ok(())
    }
}
