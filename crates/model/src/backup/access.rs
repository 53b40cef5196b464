//! Which of a repository's objects each group may use.
//!
//! The operator keeps the list in the repository itself, so that a gateway can start and serve while no operator runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::gateway::Request;

/// By namespace, and then by the name of the Component.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AccessList(pub BTreeMap<String, BTreeMap<String, Access>>);

/// Its folders are within the namespace's part of the repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// The UID that a caller's certificate has to name.
    pub owner: String,
    /// The folder that it reads and adds to.
    pub own: Option<String>,
    /// Those that it restores from.
    pub read_only: Vec<String>,
}

/// An agent, as its certificate names it.
#[derive(Clone, Debug)]
pub struct Agent {
    pub namespace: String,
    pub component: String,
    pub owner: Option<String>,
}

impl AccessList {
    pub fn allows(&self, agent: &Agent, request: &Request) -> bool {
        let access = self.0.get(&agent.namespace).and_then(|it| it.get(&agent.component));
        let Some(access) = access.filter(|it| Some(&it.owner) == agent.owner.as_ref()) else { return false };
        let holds = |folder: &String, key: &str| {
            request.is_plain() && format!("{key}/").starts_with(&format!("{}/{folder}/", agent.namespace))
        };
        match request {
            Request::Put(key) => access.own.iter().any(|it| holds(it, key)),
            Request::Get(key) | Request::List { folder: key, .. } => {
                access.own.iter().chain(&access.read_only).any(|it| holds(it, key))
            }
            Request::Delete(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list() -> AccessList {
        let access =
            Access { owner: "u2".into(), own: Some("pg.2".into()), read_only: vec!["old.1/full/a".into()] };
        AccessList([("shop".into(), [("pg".into(), access)].into())].into())
    }

    fn agent(owner: Option<&str>) -> Agent {
        Agent { namespace: "shop".into(), component: "pg".into(), owner: owner.map(String::from) }
    }

    #[test]
    fn an_agent_has_its_own_folder_and_reads_only_what_it_restores() {
        let allows = |request| list().allows(&agent(Some("u2")), &request);
        for (key, reads, writes) in [
            ("shop/pg.2/log/a", true, true),
            ("shop/old.1/full/a/1", true, false),
            ("shop/old.1/full/ab/1", false, false),
            ("shop/pg.1/log/a", false, false),
            ("shop/pg.22/log/a", false, false),
            ("shop", false, false),
            ("bank/pg.2/log/a", false, false),
            ("shop/pg.2/../../bank/pg.1/a", false, false),
            ("_catalogue/shop/a", false, false),
        ] {
            assert_eq!(allows(Request::Get(key.into())), reads, "{key}");
            assert_eq!(allows(Request::List { folder: key.into(), after: None }), reads, "{key}");
            assert_eq!(allows(Request::Put(key.into())), writes, "{key}");
            assert!(!allows(Request::Delete(vec![key.into()])));
        }
    }

    #[test]
    fn the_certificate_of_an_earlier_cluster_of_the_same_name_gets_nothing() {
        for owner in [Some("u1"), None] {
            assert!(!list().allows(&agent(owner), &Request::Get("shop/pg.2/log/a".into())));
        }
    }
}
