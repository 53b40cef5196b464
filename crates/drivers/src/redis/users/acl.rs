//! What `ACL LIST` says of the users that people made, and the commands that change them.

use std::collections::{BTreeMap, BTreeSet};

use redis::{Cmd, cmd};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A user that can do nothing. Its key pattern is the [`Marker`].
const MARKER_USER: &str = "ballast-users";

/// Drawn at the root, and passed down after the users. A server with another one, or none, has never had this one's users,
/// so those that it lacks were not deleted there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker(String);

impl Marker {
    pub fn draw() -> Self {
        Self(format!("{:032x}", rand::random::<u128>()))
    }

    pub fn command(&self) -> Cmd {
        set_user(MARKER_USER.as_bytes(), [format!("~{}", self.0).as_bytes()])
    }
}

/// Of each user's line, by name.
pub type Digests = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acl {
    pub marker: Option<Marker>,
    /// By names as [`escaped`] has them.
    users: BTreeMap<String, User>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct User {
    name: Vec<u8>,
    rules: Vec<u8>,
}

/// A name need not be text.
pub fn escaped(name: &[u8]) -> String {
    name.escape_ascii().to_string()
}

impl User {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut parts = line.strip_prefix(b"user ")?.splitn(2, |byte| *byte == b' ');
        Some(Self { name: parts.next()?.into(), rules: parts.next()?.into() })
    }

    /// The server joins the words of a selector again.
    fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.rules.split(|byte| *byte == b' ').filter(|word| !word.is_empty())
    }
}

fn set_user<'a>(name: &[u8], rules: impl IntoIterator<Item = &'a [u8]>) -> Cmd {
    let mut command = cmd("ACL");
    command.arg("SETUSER").arg(name).arg("reset").arg(Vec::from_iter(rules));
    command
}

impl Acl {
    pub fn parse(lines: &[Vec<u8>], managed: &BTreeSet<String>) -> Self {
        let users = lines.iter().filter_map(|line| User::parse(line));
        let mut users: BTreeMap<String, User> = users.map(|user| (escaped(&user.name), user)).collect();
        users.retain(|name, _| !managed.contains(name));
        let marker = users
            .remove(MARKER_USER)
            .and_then(|user| Some(Marker(escaped(user.words().find_map(|word| word.strip_prefix(b"~"))?))));
        Self { marker, users }
    }

    pub fn digests(&self) -> Digests {
        let digest = |user: &User| format!("{:.32x}", Sha256::digest(&user.rules));
        self.users.iter().map(|(name, user)| (name.clone(), digest(user))).collect()
    }

    /// The command that makes a user of `target` what it is here. Nothing, if neither has it.
    pub fn copy(&self, name: &str, target: &Self) -> Option<Cmd> {
        match self.users.get(name) {
            Some(user) => Some(set_user(&user.name, user.words())),
            None => Some(cmd("ACL").arg("DELUSER").arg(&target.users.get(name)?.name[..]).clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(command: Option<Cmd>) -> String {
        let word = |argument| match argument {
            redis::Arg::Simple(bytes) => escaped(bytes),
            _ => String::new(),
        };
        command.unwrap().args_iter().map(word).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn a_user_is_copied_byte_for_byte_and_a_managed_one_never() {
        let lines: [&[u8]; 3] = [
            b"user \xff\"x on #ab ~\xfe* (%R~b* +get)",
            b"user ballast-users off sanitize-payload ~0f resetchannels -@all",
            b"user default on #cd ~* +@all",
        ];
        let acl = Acl::parse(&lines.map(Vec::from), &["default".into()].into());
        let name = r#"\xff\"x"#;
        assert_eq!(acl.marker, Some(Marker("0f".into())));
        assert_eq!(Vec::from_iter(acl.digests().into_keys()), [name]);
        assert_eq!(
            words(acl.copy(name, &Acl::default())),
            format!(r"ACL|SETUSER|{name}|reset|on|#ab|~\xfe*|(%R~b*|+get)")
        );
        assert_eq!(words(Acl::default().copy(name, &acl)), format!("ACL|DELUSER|{name}"));
    }
}
