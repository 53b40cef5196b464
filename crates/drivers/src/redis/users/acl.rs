//! What `ACL LIST` says of the users that people made, and the commands that change them.

use std::collections::{BTreeMap, BTreeSet};

use redis::{Cmd, cmd};
use sha2::{Digest, Sha256};

/// A user that can do nothing. Its key pattern is the [`Marker`].
const MARKER_USER: &str = "ballast-users";

/// Drawn at the root, and passed down after the users.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    /// A server with another one, or none, has never had this one's users, so those that it lacks were not deleted there.
    pub id: String,
    /// The root raises it with each change. A server with a lower one has missed a change.
    generation: u64,
}

impl Marker {
    pub fn draw() -> Self {
        Self { id: format!("{:032x}", rand::random::<u128>()), generation: 0 }
    }

    fn parse(pattern: &str) -> Option<Self> {
        let (id, generation) = pattern.split_once(':')?;
        Some(Self { id: id.into(), generation: generation.parse().ok()? })
    }

    pub fn first(&self) -> Self {
        Self { generation: 0, ..self.clone() }
    }

    pub fn next(&self) -> Self {
        Self { generation: self.generation.saturating_add(1), ..self.clone() }
    }

    pub fn command(&self) -> Cmd {
        set_user(MARKER_USER.as_bytes(), [format!("~{}:{}", self.id, self.generation).as_bytes()])
    }
}

/// Of each user's line, by name.
pub type Digests = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acl {
    pub marker: Option<Marker>,
    /// The names that were left out, because Ballast keeps those users itself.
    pub managed: BTreeSet<String>,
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
            .and_then(|user| Marker::parse(&escaped(user.words().find_map(|word| word.strip_prefix(b"~"))?)));
        Self { marker, managed: managed.clone(), users }
    }

    /// As `ACL SAVE` would write these users.
    pub fn file(&self) -> Vec<u8> {
        self.users
            .values()
            .flat_map(|user| [b"user ", &user.name[..], b" ", &user.rules, b"\n"].concat())
            .collect()
    }

    pub fn id(&self) -> Option<&String> {
        self.marker.as_ref().map(|it| &it.id)
    }

    /// Whether it has had a change from the root that the other has missed.
    pub fn is_ahead_of(&self, other: &Self) -> bool {
        let markers = self.marker.as_ref().zip(other.marker.as_ref());
        markers.is_some_and(|(own, other)| own.id == other.id && own.generation > other.generation)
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
            b"user ballast-users off sanitize-payload ~0f:3 resetchannels -@all",
            b"user default on #cd ~* +@all",
        ];
        let acl = Acl::parse(&lines.map(Vec::from), &["default".into()].into());
        let name = r#"\xff\"x"#;
        assert_eq!(acl.marker, Some(Marker { id: "0f".into(), generation: 3 }));
        assert_eq!(Vec::from_iter(acl.digests().into_keys()), [name]);
        assert_eq!(acl.file(), [lines[0], b"\n"].concat());
        assert_eq!(
            words(acl.copy(name, &Acl::default())),
            format!(r"ACL|SETUSER|{name}|reset|on|#ab|~\xfe*|(%R~b*|+get)")
        );
        assert_eq!(words(Acl::default().copy(name, &acl)), format!("ACL|DELUSER|{name}"));
    }
}
