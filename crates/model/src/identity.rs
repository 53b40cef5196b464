//! Who is who. A name says where a member runs; only its incarnation says which data it holds.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}

text_id! {
    /// The name of a member's pod.
    MemberName
}

text_id! {
    /// Drawn when a volume is first used, so a wiped volume is a new member whatever its name.
    Incarnation
}

text_id! {
    /// Drawn when a group is bootstrapped, and shared by every copy of its data.
    Lineage
}

text_id! {
    /// What an engine with a member list calls one entry of it.
    EngineId
}

impl Incarnation {
    pub fn from_random(bits: u64) -> Self {
        Self(format!("{bits:016x}").into())
    }
}

impl Lineage {
    pub fn from_random(bits: u64) -> Self {
        Self(format!("{bits:016x}").into())
    }
}

/// One volume's life under one name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId {
    pub name: MemberName,
    pub incarnation: Incarnation,
}
