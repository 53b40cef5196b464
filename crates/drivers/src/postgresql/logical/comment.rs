//! The list of a group's logical slots. It is kept in the comment on the agent's role, which is replicated. So a
//! standby knows that there are some to copy, and a later primary knows which it lacks.

use std::collections::BTreeMap;

use ballast_model::Lineage;
use postgres_protocol::escape::escape_literal;

use super::consumers::Consumer;
use crate::postgresql::{Result, accounts::AGENT, session::Session};

/// By the slot's name.
pub type Consumers = BTreeMap<String, Consumer>;

/// A restored cluster has its source's comment, and is no continuation of its slots.
fn heading(lineage: &Lineage) -> String {
    format!("The logical slots of {lineage}: ")
}

pub fn parse(comment: Option<&str>, lineage: &Lineage) -> Consumers {
    let entry = |word: &str| {
        let (name, position) = word.split_once('@').unwrap_or((word, ""));
        let consumer = u64::from_str_radix(position, 16).map(|commits_from| Consumer::Away { commits_from });
        (name.to_owned(), consumer.unwrap_or(Consumer::InStep))
    };
    let list = comment.and_then(|it| it.strip_prefix(&heading(lineage))).unwrap_or_default();
    list.split_whitespace().map(entry).collect()
}

pub fn format(consumers: &Consumers, lineage: &Lineage) -> Option<String> {
    let word = |(name, consumer): (&String, &Consumer)| match consumer {
        Consumer::InStep => name.clone(),
        Consumer::Away { commits_from } => format!("{name}@{commits_from:X}"),
    };
    (!consumers.is_empty()).then(|| heading(lineage) + &Vec::from_iter(consumers.iter().map(word)).join(" "))
}

pub async fn read(session: &Session) -> Result<Option<String>> {
    session.value("SELECT shobj_description(to_regrole($1), 'pg_authid')", &[AGENT]).await
}

pub async fn write(session: &Session, comment: Option<&str>) -> Result<()> {
    let text = comment.map_or("NULL".into(), escape_literal);
    session.execute(&format!("COMMENT ON ROLE {AGENT} IS {text}")).await
}

#[test]
fn it_is_read_back_by_its_own_lineage_alone() {
    let consumers = Consumers::from([
        ("a".into(), Consumer::InStep),
        ("b".into(), Consumer::Away { commits_from: 0x3000000 }),
    ]);
    let comment = format(&consumers, &"ours".into());
    assert_eq!(comment.as_deref(), Some("The logical slots of ours: a b@3000000"));
    assert_eq!(parse(comment.as_deref(), &"ours".into()), consumers);
    assert!(parse(comment.as_deref(), &"restored".into()).is_empty());
}
