//! What every engine must pass. An engine joins by implementing [`Engine`], and with one line in [`super::all`].

mod backups;
mod changes;
mod interruptions;
mod members;

use anyhow::Result;
use serde_json::Value;

use crate::harness::{Database, Engine, Layout, Manifest, Request, Site, Test, Writer};

/// With only the tests of these names run by default.
pub fn mostly_extra<E: Engine>(by_default: &[&str]) -> Vec<Test> {
    let demote = |test: Test| match by_default.iter().any(|name| test.name().ends_with(name)) {
        true => test,
        false => test.extra(),
    };
    of::<E>().into_iter().map(demote).collect()
}

fn of<E: Engine>() -> Vec<Test> {
    macro_rules! test {
        ($module:ident::$function:ident $(, $way:ident)?) => {{
            let name = concat!(stringify!($function) $(, "_by_", stringify!($way))?).to_lowercase();
            Test::new(format!("suite::{}::{name}", E::TITLE), |site| {
                Box::pin($module::$function::<E>(site $(, Way::$way)?))
            })
        }};
    }
    let mut tests = vec![
        test!(changes::settings, Request),
        test!(changes::settings, Edit).extra(),
        test!(changes::sizes, Request),
        test!(changes::sizes, Edit).extra(),
        test!(members::switchover_and_restart),
        test!(interruptions::stop_and_start, Request),
        test!(interruptions::stop_and_start, Edit).extra(),
        test!(interruptions::all_pods_deleted_and_then_the_cluster),
    ];
    if E::MINORS[0] != E::MINORS[1] {
        tests.extend([test!(changes::upgrade, Request), test!(changes::upgrade, Edit).extra()]);
    }
    // An add-on has no backups, and its engine alone can change the administrator's password.
    if E::ADDON.is_none() {
        tests.push(test!(backups::backup_and_restore));
    }
    if E::ADDON.is_none() && !E::ADMINISTRATOR.is_empty() {
        tests.push(test!(changes::password));
    }
    if E::LAYOUT != Layout::Lone {
        tests.extend([
            test!(members::rebuild),
            test!(interruptions::bad_change_and_revert),
            test!(interruptions::node_loss).alone(),
        ]);
    }
    match E::LAYOUT {
        Layout::Lone => tests.push(test!(changes::exposure)),
        Layout::Group | Layout::Watched => tests.extend([
            test!(changes::exposure),
            test!(members::scaling, Request),
            test!(members::scaling, Edit).extra(),
        ]),
        Layout::Sharded => tests.extend([
            test!(members::scaling_of_every_shard, Request),
            test!(members::scaling_of_every_shard, Edit).extra(),
        ]),
    }
    tests
}

/// Each change of the spec can be made both ways.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Request,
    Edit,
}

impl Way {
    async fn change<E: Engine>(
        self,
        db: &Database<E>,
        request: Request,
        edits: &[(&str, Value)],
    ) -> Result<()> {
        if self == Self::Request {
            return db.operate(request).await;
        }
        for (field, value) in edits {
            db.edit(field, value.clone()).await?;
        }
        db.at_rest().await
    }
}

pub async fn started<E: Engine>(site: &Site, manifest: Manifest) -> Result<(Database<E>, Writer)> {
    let db = site.create_of(&manifest).await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    writer.more(20).await?;
    Ok((db, writer))
}
