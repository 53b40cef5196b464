//! Redis does not replicate its users, so each member keeps its own.

use std::{collections::BTreeMap, fs, io, os::unix::process::CommandExt, path::Path, process::Command};

use ballast_model::Password;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Redis, Result, client::Client, layout::RUN_DIR};
use crate::{Context, files};

/// Only this member's own agent knows its password.
pub const AGENT: &str = "ballast-agent";
/// Whom replicas, Sentinels and other agents log in as, so that no change to a user's password can break them.
pub const PEER: &str = "ballast";
const ADMINISTRATOR: &str = "default";
const CLIENT_PASSWORD: &str = "client-password";

/// The hashes of each account's passwords.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring(BTreeMap<String, Keys>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Keys {
    current: String,
    /// Each with when it was replaced.
    replaced: BTreeMap<String, Timestamp>,
}

fn hash(password: &Password) -> String {
    format!("{:x}", Sha256::digest(password.expose()))
}

impl Keyring {
    /// Without the operator, the accounts stay as they are.
    fn updated(&self, context: &Context, now: Timestamp) -> Self {
        let mut keyring = self.clone();
        let accounts = context.accounts.iter().map(|account| (account.name.as_str(), &account.password));
        for (name, password) in accounts.chain(context.replication_password.as_ref().map(|it| (PEER, it))) {
            let (keys, hash) = (keyring.0.entry(name.to_owned()).or_default(), hash(password));
            let earlier = std::mem::replace(&mut keys.current, hash.clone());
            keys.replaced.extend((!earlier.is_empty()).then_some((earlier, now)));
            let is_recent = |at: Timestamp| now.duration_since(at).unsigned_abs() < context.password_overlap;
            keys.replaced.retain(|old, at| *old != hash && (is_recent(*at) || context.accounts.is_empty()));
        }
        keyring
    }

    /// The arguments of `ACL SETUSER`, which are also the lines of the file.
    fn rules(&self, agent: &Password, has_data: bool) -> Vec<Vec<String>> {
        let rule = |name: &str, hashes: Vec<&String>| {
            let rights = ["on", "resetpass", "allkeys", "allchannels", "+@all"].map(String::from);
            // An empty member may be given a former primary's address, and replicas would copy its emptiness.
            let withheld = ["-psync", "-sync"].map(String::from).into_iter().filter(|_| !has_data);
            let hashes = hashes.into_iter().map(|hash| format!("#{hash}"));
            [name.to_owned()].into_iter().chain(rights).chain(withheld).chain(hashes).collect()
        };
        let mut rules: Vec<Vec<String>> = self
            .0
            .iter()
            .map(|(name, keys)| rule(name, keys.replaced.keys().chain([&keys.current]).collect()))
            .collect();
        rules.push(rule(AGENT, vec![&hash(agent)]));
        // Left out, it would let anybody in.
        rules.extend((!self.0.contains_key(ADMINISTRATOR)).then(|| rule(ADMINISTRATOR, Vec::new())));
        rules
    }
}

impl Redis {
    fn wanted_rules(&self, context: &Context) -> Vec<Vec<String>> {
        self.memo.keyring.updated(context, Timestamp::now()).rules(&self.password, self.memo.has_data)
    }

    pub(super) async fn accounts_drifted(&mut self, context: &Context) -> Result<bool> {
        let were_changed = match self.client().await?.ask(&["ACL", "LIST"]).await {
            Ok(lines) => {
                let listed = own_lines(lines, &self.life.rules);
                *self.life.listed.get_or_insert_with(|| listed.clone()) != listed
            }
            Err(error) if error.is_denial() => return Err(error),
            // Sentinel ends every connection when it changes a server's role, which says nothing against the server.
            Err(_) => false,
        };
        Ok(were_changed || self.wanted_rules(context) != self.life.rules)
    }

    /// Returns the rules. Users that people have added, and kept with `ACL SAVE`, stay.
    pub(super) fn write_users(&mut self, context: &Context) -> io::Result<Vec<Vec<String>>> {
        let keyring = self.memo.keyring.updated(context, Timestamp::now());
        self.note(|memo| memo.keyring = keyring)?;
        if let Some(account) = context.accounts.first() {
            files::write(&self.layout.run.join(CLIENT_PASSWORD), account.password.expose())?;
        }
        let rules = self.memo.keyring.rules(&self.password, self.memo.has_data);
        let file = self.layout.users();
        let before = if file.exists() { fs::read(&file).map_err(files::naming(&file))? } else { Vec::new() };
        let mut text: Vec<u8> =
            rules.iter().flat_map(|rule| format!("user {}\n", rule.join(" ")).into_bytes()).collect();
        text.extend(
            before.split_inclusive(|byte| *byte == b'\n').filter(|line| !is_own(line, &rules)).flatten(),
        );
        files::write(&file, text)?;
        Ok(rules)
    }

    /// Not with `ACL LOAD`, which would drop the users that were not saved.
    pub(super) async fn apply_accounts(&mut self, context: &Context) -> Result<()> {
        let client = self.client().await?;
        self.set_users(&client, context).await
    }

    /// For when a user's command has deleted or weakened the agent's own account.
    pub(super) async fn regain_access(&mut self, context: &Context) -> Result<()> {
        let accounts = context.accounts.iter().map(|it| (it.name.as_str(), &it.password));
        let mut outcome = Ok(());
        for (user, password) in context.replication_password.iter().map(|it| (PEER, it)).chain(accounts) {
            let socket = self.layout.socket();
            outcome =
                async { self.set_users(&Client::local_as(&socket, user, password).await?, context).await }
                    .await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn set_users(&mut self, client: &Client, context: &Context) -> Result<()> {
        let rules = self.write_users(context)?;
        let mut pipeline = redis::pipe();
        rules.iter().for_each(|rule| _ = pipeline.cmd("ACL").arg("SETUSER").arg(rule).ignore());
        let (lines,) = client.ask_all(pipeline.cmd("ACL").arg("LIST")).await?;
        (self.life.listed, self.life.rules) = (Some(own_lines(lines, &rules)), rules);
        Ok(())
    }
}

/// Of the file, or of `ACL LIST`.
fn is_own(line: &[u8], rules: &[Vec<String>]) -> bool {
    rules.iter().any(|rule| line.starts_with(format!("user {} ", rule[0]).as_bytes()))
}

fn own_lines(lines: Vec<Vec<u8>>, rules: &[Vec<String>]) -> Vec<Vec<u8>> {
    lines.into_iter().filter(|line| is_own(line, rules)).collect()
}

/// Returns only if the client could not be started.
pub fn become_client(arguments: &[String]) -> io::Error {
    let (run, mut client) = (Path::new(RUN_DIR), Command::new("redis-cli"));
    let file = run.join(CLIENT_PASSWORD);
    client.args(crate::tls::authorities().iter().flat_map(|file| ["--tls", "--cacert", file]));
    match fs::read_to_string(&file).map_err(files::naming(&file)) {
        Ok(password) => client.env("REDISCLI_AUTH", password).args(arguments).exec(),
        Err(error) => error,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ballast_model::{Privilege, protocol::Account};

    use super::*;

    fn told(password: &str) -> Context {
        let account = Account {
            name: "default".into(),
            privilege: Privilege::Administer,
            password: Password::new(password),
        };
        Context {
            brief: None,
            persisted: Default::default(),
            unstored: None,
            assignment: None,
            circle: None,
            replication_password: None,
            accounts: vec![account],
            disabled_accounts: Vec::new(),
            password_overlap: Duration::from_secs(60),
            configuration: Default::default(),
            progress: Default::default(),
            backend: None,
            declared: None,
            primary_has_tls: false,
            source_password: None,
        }
    }

    #[test]
    fn a_replaced_password_works_for_the_overlap_and_no_longer() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let works = |keyring: &Keyring, password| {
            keyring.rules(&Password::new("x"), true)[0]
                .contains(&format!("#{}", hash(&Password::new(password))))
        };
        let changed = Keyring::default().updated(&told("old"), at(0)).updated(&told("new"), at(100));
        let (during, after) =
            (changed.updated(&told("new"), at(159)), changed.updated(&told("new"), at(160)));
        assert!(works(&during, "old") && works(&during, "new"));
        assert!(!works(&after, "old") && works(&after, "new"));
    }

    #[test]
    fn the_administrator_never_goes_without_a_password() {
        let rules = Keyring::default().rules(&Password::new("x"), true);
        assert_eq!(rules[1].join(" "), "default on resetpass allkeys allchannels +@all");
    }
}
