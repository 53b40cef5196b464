//! Where each account's password comes from.

use super::{
    ClusterComponent, PasswordConfig, SystemAccount,
    findings::{Findings, choices},
    spec::text,
};
use crate::{AccountSpec, Opaque, PasswordRecipe, SecretKey};

const PASSWORD_KEY: &str = "password";

/// The first of `accounts` is the administrator.
pub fn adjust(
    path: &str,
    namespace: Option<&str>,
    written: &ClusterComponent,
    accounts: &mut [AccountSpec],
    findings: &mut Findings,
) {
    let names = choices(accounts.iter().map(|account| &account.name));
    for (index, written) in written.system_accounts.iter().flatten().enumerate() {
        let path = format!("{path}.systemAccounts[{index}]");
        let Some((position, account)) =
            accounts.iter_mut().enumerate().find(|(_, it)| it.name == written.name)
        else {
            findings.refuse(
                format!("{path}.name"),
                format!("there is no account {:?}; choose from: {names}", written.name),
            );
            continue;
        };
        account.disabled = written.disabled == Some(true);
        if account.disabled && position == 0 {
            findings.refuse(format!("{path}.disabled"), "the administrator's account cannot be disabled");
        }
        account.source = source(&path, namespace, written, findings);
        account.recipe = written
            .password_config
            .as_ref()
            .map(|it| recipe(&format!("{path}.passwordConfig"), it, findings));
        if !written.secret_ref_revision.is_unset() {
            findings.ignore(
                format!("{path}.secretRefRevision"),
                "a change to the Secret is picked up without it",
            );
        }
    }
}

fn source(
    path: &str,
    namespace: Option<&str>,
    written: &SystemAccount,
    findings: &mut Findings,
) -> Option<SecretKey> {
    let reference = written.secret_ref.as_ref().filter(|it| !Opaque::of(it).is_unset())?;
    let name = text(&reference.name)
        .or_else(|| findings.give_up(format!("{path}.secretRef.name"), "name the Secret"))?;
    if text(&reference.namespace).zip(namespace).is_some_and(|(named, own)| named != own) {
        let why =
            "the Secret must be in the cluster's own namespace, or a cluster could read any namespace's";
        findings.refuse(format!("{path}.secretRef.namespace"), why);
    }
    Some(SecretKey {
        name: name.to_owned(),
        key: text(&reference.password).unwrap_or(PASSWORD_KEY).to_owned(),
    })
}

pub fn recipe(path: &str, written: &PasswordConfig, findings: &mut Findings) -> PasswordRecipe {
    let recipe = PasswordRecipe {
        length: written.length.unwrap_or(16),
        digits: written.num_digits.unwrap_or(4),
        symbols: written.num_symbols.unwrap_or(0),
        symbol_characters: text(&written.symbol_characters).unwrap_or("!@#&*").to_owned(),
        letter_case: written.letter_case.unwrap_or_default(),
    };
    if !(8..=32).contains(&recipe.length) {
        findings.refuse(format!("{path}.length"), "it must be from 8 to 32");
    } else if recipe.digits.saturating_add(recipe.symbols) > recipe.length {
        findings.refuse(format!("{path}.length"), "it is less than numDigits and numSymbols together");
    }
    if !recipe.symbol_characters.chars().all(|it| it.is_ascii_graphic()) {
        findings.refuse(format!("{path}.symbolCharacters"), "use printable ASCII characters");
    }
    if !written.seed.is_unset() {
        findings.ignore(format!("{path}.seed"), "passwords are always random");
    }
    recipe
}
