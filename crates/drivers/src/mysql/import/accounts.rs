//! The source's accounts, as statements. Its grant tables cannot be copied, since another series lays them out otherwise.

use std::collections::BTreeSet;

use crate::{
    import::Job,
    mysql::{
        Result, own_accounts,
        session::{Session, identifier},
    },
};

/// Two rights have taken the place of this one.
const SET_USER_ID: [&str; 3] = ["SET_USER_ID", "SET_ANY_DEFINER", "ALLOW_NONEXISTENT_DEFINER"];

#[derive(PartialEq)]
pub struct Accounts {
    creations: Vec<String>,
    grants: Vec<String>,
}

/// Those that are neither the server's, nor its provider's, nor Ballast's.
pub async fn names(session: &Session, job: &Job) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for row in session.rows("SELECT user AS name, host AS place FROM mysql.user ORDER BY 1, 2").await? {
        let (user, host): (String, String) = (row.get("name")?, row.get("place")?);
        let is_managed = host == "%" && job.managed.contains(&user);
        if !(is_managed || user.starts_with("mysql.") || user == "rdsadmin" || own_accounts::is_own(&user)) {
            names.push(format!("{}@{}", identifier(&user), identifier(&host)));
        }
    }
    Ok(names)
}

/// An account such as `root@localhost` may be a definer, so it is copied. It takes logins that are meant for the cluster's own.
pub async fn share_managed_passwords(target: &Session, job: &Job) -> Result<()> {
    let namesakes = "SELECT it.user AS name, it.host AS place, own.plugin, HEX(own.authentication_string) AS hash \
                     FROM mysql.user it JOIN mysql.user own ON own.user = it.user AND own.host = '%' AND it.host <> '%'";
    for row in target.rows(namesakes).await? {
        let [user, host, plugin, hash] = ["name", "place", "plugin", "hash"].map(|it| row.get::<String>(it));
        if let Some(user) = Some(user?).filter(|it| job.managed.contains(it)) {
            let account = format!("{}@{}", identifier(&user), identifier(&host?));
            target
                .run([format!(
                    "ALTER USER {account} IDENTIFIED WITH {} AS 0x{}",
                    identifier(&plugin?),
                    hash?
                )])
                .await?;
        }
    }
    Ok(())
}

impl Accounts {
    pub async fn read(source: &Session, job: &Job) -> Result<Self> {
        source.run(["SET print_identified_with_as_hex = ON"]).await?;
        let (mut creations, mut grants) = (Vec::new(), Vec::new());
        for name in names(source, job).await? {
            creations.extend(source.column(&format!("SHOW CREATE USER {name}")).await?);
            grants.extend(source.column(&format!("SHOW GRANTS FOR {name}")).await?);
        }
        // The agent may not grant that. The checks let only the grant pass that every first `root` has.
        grants.retain(|it| !it.starts_with("GRANT PROXY "));
        // A role must exist before an account has it by default.
        creations.sort_by_key(|it| it.contains(" DEFAULT ROLE "));
        Ok(Self { creations, grants })
    }

    /// After the tables, which grants may name.
    pub async fn create(&self, target: &Session) -> Result<()> {
        let known = target.column("SHOW PRIVILEGES").await?.iter().map(|it| it.to_uppercase()).collect();
        let grants = self.grants.iter().filter_map(|it| with_known_rights(it, &known));
        for statement in self.creations.iter().cloned().chain(grants) {
            target.run([statement]).await?;
        }
        Ok(())
    }
}

/// The source may have global rights of plugins or of its own series, which mean nothing here.
fn with_known_rights(grant: &str, known: &BTreeSet<String>) -> Option<String> {
    let global = grant
        .strip_prefix("GRANT ")
        .and_then(|it| it.split_once(" ON *.* TO "))
        .filter(|it| !it.0.contains('`'));
    let Some((rights, grantee)) = global else { return Some(grant.into()) };
    let renamed = rights
        .split(',')
        .map(str::trim)
        .flat_map(|it| if it == SET_USER_ID[0] { SET_USER_ID.to_vec() } else { vec![it] });
    let rights = Vec::from_iter(renamed.filter(|it| known.contains(*it) || *it == "ALL PRIVILEGES"));
    (!rights.is_empty()).then(|| format!("GRANT {} ON *.* TO {grantee}", rights.join(", ")))
}

#[test]
fn a_global_right_that_the_copy_lacks_is_replaced_or_left_out() {
    let known = ["SELECT", "SET_ANY_DEFINER"].map(String::from).into();
    let of = |grant| with_known_rights(grant, &known);
    assert_eq!(
        of("GRANT SELECT,SET_USER_ID,AUDIT_X ON *.* TO `a`@`%`").unwrap(),
        "GRANT SELECT, SET_ANY_DEFINER ON *.* TO `a`@`%`"
    );
    assert_eq!(of("GRANT AUDIT_X ON *.* TO `a`@`%`"), None);
    assert_eq!(of("GRANT INSERT ON `b`.* TO `a`@`%`").unwrap(), "GRANT INSERT ON `b`.* TO `a`@`%`");
}
