//! Ballast's own accounts and the declared users. Redis does not replicate them, so each member is given them.

use std::{collections::BTreeMap, fs, io, os::unix::process::CommandExt, path::Path, process::Command};

use ballast_model::{Flag, Password, Provisioning, User};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Redis, Result, client::Client, layout::RUN_DIR};
use crate::{Context, Declared, files};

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
    /// Absent for Ballast's own, which may do anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    declared: Option<Rights>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Rights {
    NoLogin,
    ReadOnly,
    Ordinary,
    Superuser,
}

impl Rights {
    /// A user whom a Secret names in another's place has that one's rights.
    fn of(user: &User, all: &[User]) -> Self {
        let principals = all.iter().filter(|it| user.member_of.contains(&it.name));
        match principals.chain([user]).any(|it| it.has(Flag::Superuser)) {
            _ if !user.has(Flag::Login) => Self::NoLogin,
            _ if user.is_read_only => Self::ReadOnly,
            true => Self::Superuser,
            false => Self::Ordinary,
        }
    }
}

/// The file of users has no quotes, so the rest of another name would be read as rules.
fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|it: char| it.is_whitespace() || it.is_control())
}

/// What has come of the declared users, once the server has every account.
pub fn provisioning(declared: &Declared) -> Provisioning {
    let refused = declared.provisions.users.iter().filter(|user| !is_name(&user.name));
    let errors =
        refused.map(|it| format!("user {:?}: a name cannot have white space or control characters", it.name));
    Provisioning { digest: declared.digest.clone(), errors: errors.collect() }
}

fn hash(password: &Password) -> String {
    format!("{:x}", Sha256::digest(password.expose()))
}

impl Keyring {
    /// Without the operator, the accounts stay as they are.
    fn updated(&self, context: &Context, now: Timestamp) -> Self {
        let mut keyring = self.clone();
        let mut accounts = Vec::from_iter(&context.accounts);
        if let Some(declared) = &context.declared {
            keyring.declare(&declared.provisions.users);
            accounts.extend(declared.accounts.iter().filter(|it| keyring.0.contains_key(&it.name)));
        }
        let accounts = accounts.into_iter().map(|account| (account.name.as_str(), &account.password));
        for (name, password) in accounts.chain(context.replication_password.as_ref().map(|it| (PEER, it))) {
            let (keys, hash) = (keyring.0.entry(name.to_owned()).or_default(), hash(password));
            let earlier = std::mem::replace(&mut keys.current, hash.clone());
            keys.replaced.extend((!earlier.is_empty()).then_some((earlier, now)));
            let is_recent = |at: Timestamp| now.duration_since(at).unsigned_abs() < context.password_overlap;
            keys.replaced.retain(|old, at| *old != hash && (is_recent(*at) || context.accounts.is_empty()));
        }
        keyring
    }

    /// A user that is no longer declared stays on the server, as one that was made by hand.
    fn declare(&mut self, users: &[User]) {
        self.0.retain(|name, keys| keys.declared.is_none() || users.iter().any(|user| user.name == *name));
        for user in users.iter().filter(|user| is_name(&user.name)) {
            self.0.entry(user.name.clone()).or_default().declared = Some(Rights::of(user, users));
        }
    }

    /// Of every account that Ballast keeps as it wants it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).chain([AGENT, PEER, ADMINISTRATOR])
    }

    /// The arguments of `ACL SETUSER`, which are also the lines of the file.
    fn rules(&self, agent: &Password, has_data: bool) -> Vec<Vec<String>> {
        let rule = |name: &str, keys: &Keys| {
            let rights = match keys.declared {
                None => "on resetpass allkeys allchannels +@all",
                Some(Rights::Superuser) => "reset on allkeys allchannels +@all",
                Some(Rights::Ordinary) => "reset on allkeys allchannels +@all -@admin",
                Some(Rights::ReadOnly) => "reset on allkeys allchannels +@all -@admin -@write",
                Some(Rights::NoLogin) => "reset",
            };
            // An empty member may be given a former primary's address, and replicas would copy its emptiness.
            let withheld = ["-psync", "-sync"].into_iter().filter(|_| !has_data);
            let hashes = keys.replaced.keys().chain([&keys.current]).filter(|hash| !hash.is_empty());
            let words = [name].into_iter().chain(rights.split(' ')).chain(withheld).map(String::from);
            words.chain(hashes.map(|hash| format!("#{hash}"))).collect()
        };
        let mut rules: Vec<Vec<String>> = self.0.iter().map(|(name, keys)| rule(name, keys)).collect();
        rules.push(rule(AGENT, &Keys { current: hash(agent), ..Keys::default() }));
        // Left out, it would let anybody in.
        rules.extend((!self.0.contains_key(ADMINISTRATOR)).then(|| rule(ADMINISTRATOR, &Keys::default())));
        rules
    }
}

impl Redis {
    fn wanted_rules(&self, context: &Context) -> Vec<Vec<String>> {
        self.saved_state
            .keyring
            .updated(context, Timestamp::now())
            .rules(&self.password, self.saved_state.has_data)
    }

    pub(super) async fn accounts_drifted(&mut self, context: &Context) -> Result<bool> {
        let were_changed = match self.client().await?.ask(&["ACL", "LIST"]).await {
            Ok(lines) => {
                let listed = own_lines(lines, &self.runtime.rules);
                *self.runtime.listed.get_or_insert_with(|| listed.clone()) != listed
            }
            Err(error) if error.is_denial() => return Err(error),
            // Sentinel ends every connection when it changes a server's role, which says nothing against the server.
            Err(_) => false,
        };
        Ok(were_changed || self.wanted_rules(context) != self.runtime.rules)
    }

    /// Returns the rules.
    fn keep_passwords(&mut self, context: &Context) -> io::Result<Vec<Vec<String>>> {
        let keyring = self.saved_state.keyring.updated(context, Timestamp::now());
        self.note(|saved_state| saved_state.keyring = keyring)?;
        if let Some(account) = context.accounts.first() {
            files::write(&self.layout.run.join(CLIENT_PASSWORD), account.password.expose())?;
        }
        Ok(self.saved_state.keyring.rules(&self.password, self.saved_state.has_data))
    }

    /// Returns the rules. Users that people have added stay. Only for a server that is stopped: one that runs writes the file.
    pub(super) fn write_users(&mut self, context: &Context) -> io::Result<Vec<Vec<String>>> {
        let rules = self.keep_passwords(context)?;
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
    pub(super) async fn set_accounts(&mut self, context: &Context) -> Result<()> {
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
        let rules = self.keep_passwords(context)?;
        let mut pipeline = redis::pipe();
        rules.iter().for_each(|rule| _ = pipeline.cmd("ACL").arg("SETUSER").arg(rule).ignore());
        let (lines,) =
            client.ask_all(pipeline.cmd("ACL").arg("SAVE").ignore().cmd("ACL").arg("LIST")).await?;
        (self.runtime.listed, self.runtime.rules) = (Some(own_lines(lines, &rules)), rules);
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
    let authorities = crate::tls::authorities().filter(|_| crate::tls::is_for_clients());
    client.args(authorities.iter().flat_map(|file| ["--tls", "--cacert", file]));
    match fs::read_to_string(&file).map_err(files::naming(&file)) {
        Ok(password) => client.env("REDISCLI_AUTH", password).args(arguments).exec(),
        Err(error) => error,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ballast_model::{Privilege, Provisions};
    use ballast_protocol::messages::Account;

    use super::*;

    fn told(password: &str) -> Context {
        let account = Account {
            name: "default".into(),
            privilege: Privilege::Administer,
            password: Password::new(password),
        };
        Context { accounts: vec![account], password_overlap: Duration::from_secs(60), ..Context::default() }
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

    fn declaring(users: &[User]) -> Context {
        let account = |user: &User| Account {
            name: user.name.clone(),
            privilege: Privilege::Declared,
            password: Password::new("p"),
        };
        let declared = Declared {
            digest: String::new(),
            provisions: Provisions { users: users.into(), ..Provisions::default() },
            accounts: users.iter().filter(|it| it.has(Flag::Login)).map(account).collect(),
        };
        Context { declared: Some(declared.into()), ..told("x") }
    }

    #[test]
    fn a_declared_user_has_the_rights_of_its_flags_until_it_is_no_longer_declared() {
        let mut boss = User::new("boss", true);
        boss.flags.insert(Flag::Superuser, true);
        let deputy = User { member_of: vec!["boss".into()], ..User::new("boss2", true) };
        let context = declaring(&[User::new("app", true), boss, deputy, User::new("closed", false)]);
        let keyring = Keyring::default().updated(&context, Timestamp::MIN);
        let lines = Vec::from_iter(keyring.rules(&Password::new("x"), true).iter().map(|it| it.join(" ")));
        let hash = hash(&Password::new("p"));
        let expected = [
            format!("app reset on allkeys allchannels +@all -@admin #{hash}"),
            format!("boss reset on allkeys allchannels +@all #{hash}"),
            format!("boss2 reset on allkeys allchannels +@all #{hash}"),
            "closed reset".to_owned(),
        ];
        assert_eq!(lines[..4], expected);
        assert_eq!(keyring.updated(&told("x"), Timestamp::MIN), keyring, "no operator has been heard");
        assert!(keyring.updated(&declaring(&[]), Timestamp::MIN).names().all(|name| name != "app"));
    }

    #[test]
    fn a_name_cannot_become_rules() {
        let context = declaring(&[User::new("a nopass", true), User::new("b\nuser", true)]);
        assert_eq!(
            Vec::from_iter(Keyring::default().updated(&context, Timestamp::MIN).0.keys()),
            ["default"]
        );
        assert_eq!(provisioning(&context.declared.unwrap()).errors.len(), 2);
    }

    #[test]
    fn the_administrator_never_goes_without_a_password() {
        let rules = Keyring::default().rules(&Password::new("x"), true);
        assert_eq!(rules[1].join(" "), "default on resetpass allkeys allchannels +@all");
    }
}
