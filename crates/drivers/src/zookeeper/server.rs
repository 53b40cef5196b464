//! Starting and stopping the server.

use std::{env, fs, io};

use ballast_engines::zookeeper::settings::requires_login;
use ballast_model::{Parameters, Password};
use ballast_protocol::{
    ConfigStatus, Outstanding,
    elected::Launch,
    ensemble::Start,
    member::{CERTIFICATES, Configuration},
};
use rand::distr::{Alphanumeric, SampleString};
use rustix::process::Signal;
use tokio::{process::Command, sync::watch, time::Instant};

use super::{Runtime, ZooKeeper, client, config, logging, logins, long_records, members, purge};
use crate::{Context, blocking, changed, entry::Place, files, process::Process};

const MAIN: &str = "org.apache.zookeeper.server.quorum.QuorumPeerMain";

/// Nothing, while the accounts are not known.
pub(super) fn wanted_logins(context: &Context) -> Option<String> {
    let is_known = !context.accounts.is_empty() || !context.disabled_accounts.is_empty();
    is_known.then(|| logins::of_clients(&context.accounts))
}

impl ZooKeeper {
    pub(super) async fn start_server(&mut self, context: &Context) -> io::Result<Launch> {
        let Some(place) = Place::of(&self.incarnation, context) else {
            return Ok(Launch::Waiting("it is not on the member list".into()));
        };
        let Some(start) = self.entry.start(place, self.layout.has_data()?) else {
            return Ok(Launch::DataLost);
        };
        tracing::info!(?start, "launching");
        let is_fixed = !place.ensemble.fixed.is_empty();
        let settings = config::settings(&context.configuration, is_fixed);
        let (layout, kept) = (self.layout.clone(), purge::kept(&settings));
        match start {
            Start::Bootstrap | Start::Join => {
                self.layout.erase()?;
                self.entry.note(Some(place.holder.join_token), false)?;
            }
            Start::Recover => members::forget(&self.layout.config())?,
            // It may have stopped for want of room.
            Start::Resume => {
                blocking(move || kept.map_or(Ok(()), |kept| purge::purge(&layout, kept))).await?
            }
        }
        self.layout.create()?;
        logging::configure(&self.layout)?;

        let (folder, password) =
            (self.layout.config(), Password::new(Alphanumeric.sample_string(&mut rand::rng(), 32)));
        let [zoo, jaas, security] = ["zoo.cfg", "jaas.conf", "java.security"].map(|name| folder.join(name));
        files::write(&security, config::SECURITY)?;
        let mut listed = settings.clone();
        listed.extend(config::essentials(&client::super_digest(&password), start == Start::Bootstrap));
        listed.extend(config::certificates());
        listed.extend(self.identity(place)?);
        files::write(&zoo, config::spelled(&listed))?;
        // The last ones serve until the operator is heard.
        let stored = || Some(logins::clients_in(&fs::read_to_string(&jaas).ok()?)?.to_owned());
        let logins = wanted_logins(context).or_else(stored).unwrap_or_else(|| logins::of_clients(&[]));
        files::write(
            &jaas,
            logins::with_agent(&logins, &password)
                + &logins::of_members(&place.assignment.lineage, place.ensemble.begun),
        )?;

        let classes = env::join_paths([folder, self.home.join("*"), self.home.join("lib/*")])
            .map_err(io::Error::other)?;
        let mut command = Command::new(&self.java);
        command.args(config::java_options(&settings)).arg(logins::DOLLAR);
        command.arg(format!("-Djava.security.auth.login.config={}", jaas.display()));
        command.arg(format!("-Djava.security.properties={}", security.display()));
        let heap_bytes = config::heap_bytes(context.configuration.sizes);
        command.args(long_records::allowance(is_fixed, heap_bytes, self.refused, &settings));
        // As upstream's script does.
        command.args(env::var("JVMFLAGS").unwrap_or_default().split_whitespace());
        command.arg("-cp").arg(classes).arg(MAIN).arg(zoo);
        let (sender, logged) = watch::channel(logging::Logged::default());
        self.runtime = Some(Runtime {
            server: Process::spawn(&mut command, logging::sort_lines(sender, heap_bytes))?,
            join_token: place.holder.join_token,
            observes: is_fixed && !place.entry.votes,
            login: client::Login { password, needs_sasl: requires_login(&settings) },
            settings,
            logins,
            wanted_logins: None,
            certified: context.configuration.tls.clone(),
            version: None,
            logged,
            has_noted: false,
            answered_at: None,
            purged_at: Instant::now(),
            reading: None,
            remediation: None,
            rests_until: Instant::now(),
            obstacle: None,
        });
        Ok(Launch::Started)
    }

    /// Writes its number and its member list, and returns what `zoo.cfg` has to say of them.
    fn identity(&self, place: Place) -> io::Result<Parameters> {
        let (number, mut listed) = if place.ensemble.fixed.is_empty() {
            let id = place.entry.number().ok_or(io::Error::other("its entry has no number"))?;
            let file = members::dynamic_file(&self.layout.config(), &id, place, &self.peer_domain)?;
            (id.to_string(), Parameters::from([("dynamicConfigFile".into(), file.display().to_string())]))
        } else {
            let (number, listed) = members::fixed(place, &self.peer_domain);
            (number.to_string(), listed)
        };
        files::write(&self.layout.data().join("myid"), number)?;
        let folders = [("dataDir", self.layout.data()), ("dataLogDir", self.layout.transactions.clone())];
        listed.extend(folders.map(|(name, path)| (name.to_owned(), path.display().to_string())));
        Ok(listed)
    }

    /// ZooKeeper has no clean stop, and every acknowledged write is in its log.
    pub(super) async fn stop_server(&mut self) {
        if let Some(Runtime { server, .. }) = &mut self.runtime {
            server.signal(Signal::KILL);
            server.wait().await;
        }
        self.runtime = None;
    }

    /// It reads everything at its start only, which is also the only check that there is.
    pub(super) fn check_settings(&self, wanted: &Configuration, context: &Context) -> ConfigStatus {
        let (Some(runtime), Some(place)) = (&self.runtime, Place::of(&self.incarnation, context)) else {
            return ConfigStatus::Pending;
        };
        let mut names =
            changed(&config::settings(wanted, !place.ensemble.fixed.is_empty()), &runtime.settings);
        names.extend(
            wanted_logins(context).filter(|it| *it != runtime.logins).map(|_| "its accounts".to_owned()),
        );
        // Later versions watch the files.
        let needs_restart =
            runtime.version.as_ref().is_some_and(|it| it.starts_with("3.6.") || it.starts_with("3.7."));
        names.extend((needs_restart && wanted.tls != runtime.certified).then(|| CERTIFICATES.to_owned()));
        if names.is_empty() {
            ConfigStatus::InForce
        } else {
            ConfigStatus::NeedsRestart(Outstanding { names, in_place: false })
        }
    }
}
