//! Letting a server read whatever a server wrote.
//!
//! ZooKeeper limits the length of a client's request, and applies nearly the same limit to what it reads from its log and
//! from its leader. But a transaction can be far longer than its request: the end of a session lists all of its
//! ephemeral nodes, and a `multi` gains a number for each sequential one.

use ballast_model::Parameters;

const REFUSAL: &str = "Unreasonable length = ";
/// Of these classes, one is on the stack when the server reads its own files or its leader, and none for a client.
const READERS: [&str; 3] = [".server.persistence.", ".QuorumPacket.", ".DataTree."];
/// The server adds this to the clients' limit, in 32 bits with a sign.
const MOST_BYTES: u64 = 1 << 30;
const GRAIN: u64 = 1 << 20;

/// For a server that no client reaches.
pub const UNLIMITED: &str = "-Djute.maxbuffer=0x3fffffff";

/// Java's option, given the longest record that has been refused so far.
pub fn allowance(
    is_3_4: bool,
    heap_bytes: u64,
    refused: Option<u64>,
    settings: &Parameters,
) -> Option<String> {
    let needed = refused.map(|bytes| bytes.next_multiple_of(GRAIN).min(MOST_BYTES));
    if is_3_4 {
        // It has one limit for both, so that is raised only when it must be.
        let chosen = settings.get("jute.maxbuffer").and_then(|it| match it.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => it.parse().ok(),
        });
        return needed.filter(|bytes| Some(*bytes) > chosen).map(|bytes| format!("-Djute.maxbuffer={bytes}"));
    }
    // No more than this, since the server sets room aside for any length that a client's request claims to hold.
    let usual = (heap_bytes / 4).min(MOST_BYTES);
    Some(format!("-Dzookeeper.jute.maxbuffer.extrasize={}", usual.max(needed.unwrap_or(0))))
}

/// Finds refused records in the server's log.
pub struct Refusals {
    heap_bytes: u64,
    /// Of the exception whose stack is being printed.
    length: Option<u64>,
}

impl Refusals {
    pub fn new(heap_bytes: u64) -> Self {
        Self { heap_bytes, length: None }
    }

    /// The length of a record that this line shows to have been refused, unless no server could have written it.
    pub fn read(&mut self, line: &str) -> Option<u64> {
        if line.starts_with(char::is_whitespace) {
            return self.length.take_if(|_| READERS.iter().any(|class| line.contains(class)));
        }
        let length = line.split_once(REFUSAL).and_then(|it| it.1.trim().parse().ok());
        self.length = length.filter(|bytes| *bytes <= (self.heap_bytes / 2).min(MOST_BYTES));
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAP: u64 = 256 << 20;

    fn refused(length: &str, reader: &str) -> Option<u64> {
        let log = format!(
            "java.io.IOException: Unreasonable length = {length}\n\
             \tat org.apache.jute.BinaryInputArchive.readBuffer(BinaryInputArchive.java:92)\n\
             \tat org.apache.zookeeper.{reader}(Some.java:1)\n\
             2026-01-01 00:00:00,000 WARN another exception\n\
             \tat org.apache.zookeeper.server.persistence.FileSnap.deserialize(FileSnap.java:1)"
        );
        let mut refusals = Refusals::new(HEAP);
        log.lines().find_map(|line| refusals.read(line))
    }

    #[test]
    fn only_a_record_that_a_server_may_have_written_raises_the_limit() {
        assert_eq!(refused("2579848", "server.persistence.Util.readTxnBytes"), Some(2_579_848));
        assert_eq!(refused("2579848", "server.quorum.QuorumPacket.deserialize"), Some(2_579_848));
        assert_eq!(refused("2579848", "proto.CreateRequest.deserialize"), None);
        for damaged in ["-1515870811", "1515870810"] {
            assert_eq!(refused(damaged, "server.persistence.Util.readTxnBytes"), None);
        }
    }

    #[test]
    fn the_clients_limit_stays_wherever_it_can() {
        let (none, ample) = (Parameters::new(), [("jute.maxbuffer".into(), "0x800000".into())].into());
        assert_eq!(allowance(true, HEAP, Some(1_106_000), &ample), None);
        assert_eq!(
            allowance(false, HEAP, None, &none).unwrap(),
            "-Dzookeeper.jute.maxbuffer.extrasize=67108864"
        );
        assert_eq!(allowance(true, HEAP, None, &none), None);
        assert_eq!(allowance(true, HEAP, Some(1_106_000), &none).unwrap(), "-Djute.maxbuffer=2097152");
    }
}
