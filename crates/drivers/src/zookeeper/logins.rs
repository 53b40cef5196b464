//! The JAAS file: who may sign in by SASL, as a client or as a member.

use ballast_model::{Lineage, Password};
use ballast_protocol::{ensemble::JoinToken, messages::Account};

/// Java replaces `${…}` in the file, and has no other way to leave one as it is.
pub const DOLLAR: &str = "-Dballast.dollar=$";
pub const AGENT: &str = "ballast";
const MODULE: &str = "org.apache.zookeeper.server.auth.DigestLoginModule required";

fn quoted(text: &str) -> String {
    let escaped = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\r', r"\r");
    format!("\"{}\"", escaped.replace('$', "${ballast.dollar}"))
}

/// The first line of the file, which [`with_agent`] makes a whole section.
pub fn of_clients(accounts: &[Account]) -> String {
    let users = accounts.iter().map(|it| format!(" user_{}={}", it.name, quoted(it.password.expose())));
    format!("Server {{ {MODULE}{}", users.collect::<String>())
}

/// The agent's password is new at each start, so it has a line of its own.
pub fn with_agent(clients: &str, password: &Password) -> String {
    format!("{clients}\n user_{AGENT}={}; }};\n", quoted(password.expose()))
}

/// What [`of_clients`] gave for this file. In a file without the agent, the section ends on the same line.
pub fn clients_in(file: &str) -> Option<&str> {
    file.lines().next().map(|line| line.strip_suffix("; };").unwrap_or(line))
}

/// A server takes its member list from any peer that has a later one. This keeps out another ensemble's pod that
/// got a member's old address, and members from before a recovery. It is no secret.
pub fn of_members(lineage: &Lineage, JoinToken(begun): JoinToken) -> String {
    let word = quoted(&format!("{lineage}-{}-{}", begun.record_epoch.created, begun.revision));
    format!(
        "QuorumServer {{ {MODULE} user_member={word}; }};\n\
         QuorumLearner {{ {MODULE} username=\"member\" password={word}; }};\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clients_are_read_back_without_the_agent() {
        let (name, privilege) = ("admin".into(), ballast_model::Privilege::Administer);
        let clients = of_clients(&[Account { name, privilege, password: Password::new("a\n; };") }]);
        for file in [with_agent(&clients, &Password::new("own")), format!("{clients}; }};\nQuorumServer")] {
            assert_eq!(clients_in(&file), Some(clients.as_str()));
        }
    }

    #[test]
    fn a_password_cannot_end_its_quotes_or_name_a_property() {
        assert_eq!(quoted("a\"\\\n${user.home}"), r#""a\"\\\n${ballast.dollar}{user.home}""#);
    }
}
