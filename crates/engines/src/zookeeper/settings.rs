//! What ZooKeeper would pass over in silence: it takes any name as a setting, and any word but `true` as false.

use ballast_model::{Parameters, Version};

use crate::Flaw;

const REQUIRE_LOGIN: &str = "sessionRequireClientSASLAuth";

pub fn requires_login(settings: &Parameters) -> bool {
    settings.get(REQUIRE_LOGIN).is_some_and(|it| it.eq_ignore_ascii_case("true"))
}

pub fn flaw(version: &Version, name: &str, value: &str) -> Option<Flaw> {
    if name.eq_ignore_ascii_case(REQUIRE_LOGIN) {
        return login_objection(version, name, value).map(Flaw::Refused);
    }
    None
}

/// Each of these would leave the door open to someone who believes it shut.
fn login_objection(version: &Version, name: &str, value: &str) -> Option<String> {
    if *version < Version::new(&[3, 6, 0]) {
        Some(format!("ZooKeeper {version} cannot require a login; 3.6 and later can"))
    } else if name != REQUIRE_LOGIN {
        Some(format!("ZooKeeper knows it only as {REQUIRE_LOGIN}"))
    } else {
        let is_boolean = ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(value));
        (!is_boolean).then(|| "it must be true or false".into())
    }
}
