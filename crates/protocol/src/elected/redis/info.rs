//! What `INFO` says.

use std::collections::BTreeMap;

use super::Address;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    pub version: String,
    /// Differs for each start of each server.
    pub run_id: String,
    pub is_loading: bool,
    pub keeps_log: bool,
    pub is_rewriting_log: bool,
    /// Whom it follows. Absent on a primary.
    pub primary: Option<Address>,
    pub is_linked: bool,
    /// Bytes received and expected, while it copies its primary's data.
    pub copying: Option<(u64, u64)>,
    /// Of the history that the offset counts in.
    pub replication_id: String,
    pub offset: u64,
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    pub address: Address,
    pub is_online: bool,
    pub offset: u64,
    pub silent_seconds: u64,
}

impl Info {
    pub fn parse(text: &str) -> Self {
        let fields: BTreeMap<&str, &str> = text.lines().filter_map(|line| line.split_once(':')).collect();
        let number = |name: &str| fields.get(name).and_then(|it| it.parse::<u64>().ok()).unwrap_or(0);
        let primary = fields.get("master_host").map(|host| Address {
            host: (*host).to_owned(),
            port: number("master_port").try_into().unwrap_or(0),
        });
        let replicas = (0..).map_while(|index| fields.get(format!("slave{index}").as_str()));
        Self {
            version: fields.get("redis_version").copied().unwrap_or_default().to_owned(),
            run_id: fields.get("run_id").copied().unwrap_or_default().to_owned(),
            is_loading: number("loading") == 1,
            keeps_log: number("aof_enabled") == 1,
            is_rewriting_log: number("aof_rewrite_in_progress") + number("aof_rewrite_scheduled") > 0
                || fields.get("aof_last_bgrewrite_status") == Some(&"err"),
            is_linked: fields.get("master_link_status") == Some(&"up"),
            copying: (number("master_sync_in_progress") == 1)
                .then(|| (number("master_sync_read_bytes"), number("master_sync_total_bytes"))),
            replication_id: fields.get("master_replid").copied().unwrap_or_default().to_owned(),
            offset: number(if primary.is_some() { "slave_repl_offset" } else { "master_repl_offset" }),
            replicas: replicas.filter_map(|line| Replica::parse(line)).collect(),
            primary,
        }
    }

    pub fn has_followers(&self) -> bool {
        self.replicas.iter().any(Replica::is_heard)
    }

    /// Why a replica is not yet following.
    pub fn sync_progress(&self) -> Option<String> {
        let primary = self.primary.as_ref().filter(|_| !self.is_linked)?;
        Some(match self.copying {
            Some((done, _)) => format!("it is copying the primary's data: {} MiB so far", done >> 20),
            None => format!("it has no link to the primary at {primary}"),
        })
    }
}

impl Replica {
    fn parse(line: &str) -> Option<Self> {
        let fields: BTreeMap<&str, &str> =
            line.split(',').filter_map(|field| field.split_once('=')).collect();
        Some(Self {
            address: Address {
                host: (*fields.get("ip")?).to_owned(),
                port: fields.get("port")?.parse().ok()?,
            },
            is_online: fields.get("state") == Some(&"online"),
            offset: fields.get("offset")?.parse().ok()?,
            silent_seconds: fields.get("lag")?.parse().ok()?,
        })
    }

    /// A replica speaks once a second.
    pub fn is_heard(&self) -> bool {
        self.is_online && self.silent_seconds <= 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_primary_lists_its_replicas_in_either_ip_family() {
        let info = Info::parse(
            "# Replication\r\nrole:master\r\nslave0:ip=fd00::2,port=6379,state=online,offset=90,lag=0\r\n\
             slave1:ip=10.0.0.3,port=31000,state=wait_bgsave,offset=0,lag=0\r\nmaster_repl_offset:100\r\n",
        );
        let replicas: Vec<_> =
            info.replicas.iter().map(|it| (it.address.to_string(), it.is_heard())).collect();
        assert_eq!(replicas, [("[fd00::2]:6379".into(), true), ("10.0.0.3:31000".into(), false)]);
        assert_eq!((info.primary, info.offset), (None, 100));
    }

    proptest::proptest! {
        #[test]
        fn no_replica_is_made_up(text in "((slave[0-2]|master_host|master_port|aof_rewrite_in_progress|aof_rewrite_scheduled):((ip|port|offset|lag)=)?([0-9]{1,20}|\\PC),?\r\n){0,8}") {
            assert!(Info::parse(&text).replicas.len() <= text.matches("ip=").count());
        }
    }
}
