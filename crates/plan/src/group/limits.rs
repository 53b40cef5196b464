//! Keeps a group's orders within a message, whatever Secrets hold and whatever spec an earlier release let through.
//!
//! Only the assignment is needed for a failover. An agent that is not sent another part keeps the one that it has.

use ballast_api::{Component, excess, json_bytes};
use ballast_model::{Blocker, Code, Parameters, backup::Passphrase, limits::MAX_MESSAGE_BYTES};
use ballast_protocol::messages::{Credentials, Orders};
use ballast_render::secret;
use kube::ResourceExt;

use super::Group;

/// The rest is for the message around them.
const MOST_ORDERS_BYTES: usize = MAX_MESSAGE_BYTES - 64;
/// The rest is for what else an assignment and a report hold.
const MOST_SETTINGS_BYTES: usize = MAX_MESSAGE_BYTES - (32 << 10);

const SHORTEN_THE_PARAMETERS: &str =
    "Shorten or remove parameters. Every member keeps the last good settings.";
const SHORTEN_THE_SPEC: &str =
    "Ask for fewer members, users or databases. Members keep what they were last sent.";

/// What orders can do without.
#[derive(Clone, Copy)]
enum Part {
    Credentials,
    Certificate,
    Passphrase,
    Backend,
    AddOnInputs,
    AddressBook,
}

/// The parameters that may go on trial: the spec's, unless they would not fit beside the accepted ones.
pub fn parameters(component: &Component) -> (&Parameters, Option<Blocker>) {
    let spec = &component.spec;
    let accepted =
        component.record().map_or(&spec.bootstrap.parameters, |it| &it.assignment.settings.accepted);
    if spec.parameters == *accepted || spec.parameters.is_empty() {
        return (&spec.parameters, None);
    }
    let bytes = json_bytes(&(accepted, &spec.parameters));
    if bytes <= MOST_SETTINGS_BYTES {
        return (&spec.parameters, None);
    }
    let evidence = format!("the parameters and those in force have {}", excess(bytes, MOST_SETTINGS_BYTES));
    let blocker = Blocker::new(Code::TooLarge, format!("Component/{}", component.name_any()), evidence);
    (accepted, Some(blocker.with_remedy(SHORTEN_THE_PARAMETERS)))
}

/// Takes parts out until the orders fit, and names the source of each.
pub fn fit(group: &Group, orders: &mut Orders) -> Vec<Blocker> {
    let (mut blockers, mut withheld) = (Vec::new(), None);
    while let Some(bytes) = Some(json_bytes(orders)).filter(|bytes| *bytes > MOST_ORDERS_BYTES) {
        let part = largest_part(orders);
        let source = match part {
            Some(Part::Credentials | Part::AddOnInputs) => {
                orders.credentials.as_ref().or(withheld.as_ref()).and_then(|it| longest_password(group, it))
            }
            Some(Part::Certificate) => {
                let source = group.observed.component.spec.tls.as_ref().and_then(|it| it.source.as_ref());
                source.map(|it| (it.certificate.name.clone(), "certificates"))
            }
            Some(Part::Passphrase) => longest_passphrase(orders).and_then(|label| {
                Some((label.strip_prefix(Passphrase::PREFIX)?.split_once('_')?.0.to_owned(), "passphrase"))
            }),
            Some(Part::Backend | Part::AddressBook) | None => None,
        };
        let excess = excess(bytes, MAX_MESSAGE_BYTES);
        blockers.push(match source {
            Some((secret, what)) => {
                let evidence = format!("with its {what}, a message to a member would have {excess}");
                Blocker::new(Code::TooLarge, format!("Secret/{secret}"), evidence)
            }
            None => {
                let evidence = format!("a message to a member would have {excess}");
                Blocker::new(Code::TooLarge, &group.view.group, evidence).with_remedy(SHORTEN_THE_SPEC)
            }
        });
        match part {
            Some(Part::Credentials) => withheld = orders.credentials.take(),
            Some(Part::Certificate) => orders.tls = None,
            Some(Part::Passphrase) => {
                longest_passphrase(orders).and_then(|label| orders.backup_tasks.passphrases.remove(&label));
            }
            Some(Part::Backend) => orders.backend = None,
            Some(Part::AddOnInputs) => orders.addon_inputs = None,
            Some(Part::AddressBook) => orders.address_book = None,
            None => break,
        }
    }
    blockers
}

/// The part with the most bytes that no spec was checked for. Engines that elect need their address book, so it goes last.
fn largest_part(orders: &Orders) -> Option<Part> {
    let Orders { credentials, tls, backup_tasks, backend, addon_inputs, address_book, .. } = orders;
    let parts = [
        credentials.as_ref().map(|it| (json_bytes(it) - json_bytes(&it.provisions), Part::Credentials)),
        tls.as_ref().map(|it| (json_bytes(it), Part::Certificate)),
        (!backup_tasks.passphrases.is_empty())
            .then(|| (json_bytes(&backup_tasks.passphrases), Part::Passphrase)),
        backend.as_ref().map(|it| (json_bytes(it), Part::Backend)),
        addon_inputs.as_ref().map(|it| (json_bytes(it) - json_bytes(&it.program), Part::AddOnInputs)),
        address_book.as_ref().map(|_| (0, Part::AddressBook)),
    ];
    let declares_too_much = |it: &Credentials| json_bytes(&it.provisions) > MOST_SETTINGS_BYTES;
    let largest = parts.into_iter().flatten().max_by_key(|(bytes, _)| *bytes).map(|(_, part)| part);
    if credentials.as_ref().is_some_and(declares_too_much) { Some(Part::Credentials) } else { largest }
}

fn longest_passphrase(orders: &Orders) -> Option<String> {
    orders
        .backup_tasks
        .passphrases
        .iter()
        .max_by_key(|(_, it)| it.expose().len())
        .map(|(label, _)| label.clone())
}

/// Its Secret, unless it is no longer than a password may well be.
fn longest_password(group: &Group, credentials: &Credentials) -> Option<(String, &'static str)> {
    const ORDINARY_BYTES: usize = 256;
    let component = group.observed.component;
    let of_accounts = component.spec.accounts.iter().filter_map(|account| {
        let (_, password) = super::credentials::login(group.observed, &component.name_any(), account)?;
        let secret = account.source.as_ref().map(|it| &it.name).or(account.shared_secret.as_ref());
        Some((password, secret.unwrap_or(&account.secret).clone()))
    });
    let source = component.spec.bootstrap.source_password.as_ref().map(|it| it.name.clone());
    let replication = (credentials.replication.clone(), secret::agent_secret_name(&component.name_any()));
    let all = of_accounts.chain(credentials.source_password.clone().zip(source)).chain([replication]);
    let (_, secret) =
        all.map(|(it, secret)| (json_bytes(&it), secret)).max().filter(|it| it.0 > ORDINARY_BYTES)?;
    Some((secret, "password"))
}
