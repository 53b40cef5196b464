//! Refuses a spec with which a group's orders or its Component could grow too large. A failover needs both.

use std::io;

use ballast_model::limits::MAX_MESSAGE_BYTES;
use serde::Serialize;

use super::findings::Findings;
use crate::{Blueprint, ComponentSpec};

/// Orders hold two sets while new ones are on trial.
const MOST_PARAMETER_BYTES: usize = 100 << 10;
/// The rest of a message is for certificates and backups, which no spec holds.
const MOST_MESSAGE_BYTES: usize = MAX_MESSAGE_BYTES - (48 << 10);
/// The API server stores 1.5 MiB of an object, and the record and the status have to fit beside the spec.
const MOST_SPEC_BYTES: usize = 512 << 10;

/// Generous estimates of what one of each adds to a message.
const PER_ACCOUNT: usize = 96;
const PER_MEMBER: usize = 512;
const PER_LINKED_MEMBER: usize = 192;

/// What a refusal is about. Each dialect has its own field for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Parameters,
    Users,
    Databases,
    Slots,
    Origin,
    /// Those of the other shards too.
    Members,
    Pooler,
    Whole,
}

/// `field` names a part of the Component with this spec.
pub fn check(blueprint: &Blueprint, field: impl Fn(&ComponentSpec, Part) -> String, findings: &mut Findings) {
    for spec in blueprint.components.values() {
        let Some((part, why)) = objection(spec, blueprint) else { continue };
        let field = match spec.pooler.as_ref().and_then(|it| blueprint.components.get(&it.of)) {
            Some(database) => field(database, Part::Pooler),
            None => field(spec, part),
        };
        findings.once_a_field(|findings| findings.refuse(field, why));
    }
}

fn objection(spec: &ComponentSpec, blueprint: &Blueprint) -> Option<(Part, String)> {
    let parameters = json_bytes(&spec.parameters);
    if parameters > MOST_PARAMETER_BYTES {
        let (longest, _) = spec.parameters.iter().max_by_key(|(_, value)| value.len())?;
        let excess = excess(parameters, MOST_PARAMETER_BYTES);
        return Some((Part::Parameters, format!("the parameters have {excess}; the longest is {longest}")));
    }
    let shares = shares(spec, parameters, blueprint);
    let total = shares.iter().map(|(_, bytes)| bytes).sum();
    if total > MOST_MESSAGE_BYTES {
        let (part, bytes) = shares.into_iter().max_by_key(|(_, bytes)| *bytes)?;
        let excess = excess(total, MOST_MESSAGE_BYTES);
        return Some((
            part,
            format!("a message to a member could have {excess}; {} KiB are for this", bytes >> 10),
        ));
    }
    let bytes = Some(json_bytes(spec)).filter(|bytes| *bytes > MOST_SPEC_BYTES)?;
    Some((Part::Whole, format!("its Component would have {}", excess(bytes, MOST_SPEC_BYTES))))
}

/// What each part adds to the orders, at worst.
fn shares(spec: &ComponentSpec, parameters: usize, blueprint: &Blueprint) -> [(Part, usize); 7] {
    let declared = &spec.provisions;
    let accounts: usize = spec.accounts.iter().map(|it| it.name.len() + PER_ACCOUNT).sum();
    let linked =
        spec.links.iter().filter(|_| spec.addon.is_none()).filter_map(|it| blueprint.components.get(it));
    let linked: usize = linked.map(|it| (it.replicas as usize + 1) * PER_LINKED_MEMBER).sum();
    [
        (Part::Parameters, 2 * parameters),
        (Part::Users, json_bytes(&declared.users) + accounts),
        (Part::Databases, json_bytes(&declared.databases)),
        (Part::Slots, json_bytes(&declared.slots)),
        (Part::Origin, json_bytes(&spec.bootstrap.origin)),
        (Part::Members, spec.replicas as usize * PER_MEMBER + linked),
        (Part::Whole, spec.addon.as_ref().map_or(0, |it| json_bytes(&it.program))),
    ]
}

/// "300 KiB, and may have 256"
pub fn excess(bytes: usize, most: usize) -> String {
    format!("{} KiB, and may have {}", bytes.div_ceil(1024), most >> 10)
}

/// How long it is in a message, or in an object.
pub fn json_bytes(value: &impl Serialize) -> usize {
    struct Counter(usize);
    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(0, |()| counter.0)
}
