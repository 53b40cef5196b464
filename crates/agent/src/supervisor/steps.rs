//! Hands each step to the part of the driver that it is for.

use std::net::IpAddr;

use ballast_drivers::{Context, Server, StepResult};
use ballast_protocol::{
    appointed::UpgradeStep,
    elected::SelfElectingStep,
    member::{Outcome, Step},
};

use crate::{backups::Restorer, options::Options, upgrade};

/// An assignment comes over the network, so it could name a kind of group that this engine does not form.
const WRONG_KIND: &str = "this engine does not run in that kind of group";

pub async fn perform(
    step: &Step,
    driver: &mut dyn Server,
    (restorer, options, primary): (&Restorer, &Options, Option<IpAddr>),
    context: &Context,
) -> StepResult<Outcome> {
    match step {
        Step::Initialize => driver.initialize(context).await?,
        Step::Restore(backup, _) => restorer.run(backup, driver, context).await?,
        Step::Stop(shutdown) => driver.stop(*shutdown, context).await?,
        Step::ApplyAccounts => driver.apply_accounts(context).await?,
        Step::Configure(wanted) => return driver.configure(wanted, context).await.map(Outcome::Configured),
        Step::Appointed(step) => {
            return driver.as_appointed().ok_or(WRONG_KIND)?.perform(step, context).await;
        }
        Step::FollowSource(source) => {
            driver.as_standby().ok_or(WRONG_KIND)?.follow_source(source, context).await?
        }
        Step::Upgrade(step) => {
            let driver = driver.as_upgradable().ok_or(WRONG_KIND)?;
            match step {
                UpgradeStep::Quiesce => driver.quiesce().await?,
                UpgradeStep::Convert(upgrade) => driver.convert(upgrade).await?,
                UpgradeStep::Receive(it) => {
                    let fetch =
                        |consume| Box::pin(upgrade::fetch(primary, options, &it.to.lineage, consume)) as _;
                    driver.receive(it, Box::new(fetch)).await?
                }
                UpgradeStep::Close(_) => driver.close().await?,
                UpgradeStep::Switch => driver.switch().await?,
                UpgradeStep::Revert => driver.revert().await?,
            }
        }
        Step::SelfElecting(step) => {
            let driver = driver.as_self_electing().ok_or(WRONG_KIND)?;
            match step {
                SelfElectingStep::Launch => return driver.launch(context).await.map(Outcome::Launched),
                SelfElectingStep::Reconcile => driver.reconcile(context).await?,
            }
        }
    }
    Ok(Outcome::Done)
}
