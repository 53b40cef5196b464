//! The server's log. Versions up to 3.7 use log4j, and later ones logback.

use std::io;

use tokio::sync::watch;

use super::{layout::Layout, long_records::Refusals};
use crate::{files, process::Line};

/// They would log each probe: the first two in 3.4, and the last with TLS.
const CHATTY: [&str; 3] = [
    "org.apache.zookeeper.server.NIOServerCnxn",
    "org.apache.zookeeper.server.NIOServerCnxnFactory",
    "org.apache.zookeeper.server.NettyServerCnxn",
];
const PATTERN: &str = "%d{ISO8601} %p [%t] %c{1}: %m%n";
/// Of each of the two files on the log's volume.
const FILE_SIZE: &str = "20MB";

pub fn configure(layout: &Layout) -> io::Result<()> {
    let file = layout.server_log.as_ref().map(|folder| folder.join("zookeeper.log").display().to_string());
    files::write(&layout.config().join("log4j.properties"), log4j(file.as_deref()))?;
    files::write(&layout.config().join("logback.xml"), logback(file.as_deref()))
}

fn log4j(file: Option<&str>) -> String {
    let appender = |name: &str, class: &str, options: &[(&str, &str)]| {
        let layout = [("layout", "org.apache.log4j.PatternLayout"), ("layout.ConversionPattern", PATTERN)];
        let options = options
            .iter()
            .chain(&layout)
            .map(|(key, value)| format!("log4j.appender.{name}.{key}={value}\n"));
        format!("log4j.appender.{name}=org.apache.log4j.{class}\n{}", options.collect::<String>())
    };
    let rolling =
        file.map(|it| appender("file", "RollingFileAppender", &[("File", it), ("MaxFileSize", FILE_SIZE)]));
    format!(
        "log4j.rootLogger=INFO,console{}\n{}{}{}",
        if file.is_some() { ",file" } else { "" },
        appender("console", "ConsoleAppender", &[("Target", "System.err")]),
        rolling.unwrap_or_default(),
        CHATTY.map(|name| format!("log4j.logger.{name}=WARN\n")).concat()
    )
}

fn logback(file: Option<&str>) -> String {
    let encoder = format!("<encoder><pattern>{PATTERN}</pattern></encoder>");
    let rolling = file.map(|file| {
        format!(
            r#"<appender name="file" class="ch.qos.logback.core.rolling.RollingFileAppender">
<file>{file}</file>{encoder}
<rollingPolicy class="ch.qos.logback.core.rolling.FixedWindowRollingPolicy"><fileNamePattern>{file}.%i</fileNamePattern><maxIndex>1</maxIndex></rollingPolicy>
<triggeringPolicy class="ch.qos.logback.core.rolling.SizeBasedTriggeringPolicy"><maxFileSize>{FILE_SIZE}</maxFileSize></triggeringPolicy>
</appender>
<root><appender-ref ref="file"/></root>"#
        )
    });
    format!(
        r#"<configuration>
<appender name="console" class="ch.qos.logback.core.ConsoleAppender"><target>System.err</target>{encoder}</appender>
<root level="INFO"><appender-ref ref="console"/></root>
{}
</configuration>
"#,
        rolling.unwrap_or_default()
    )
}

/// What a server tells nobody but its log.
#[derive(Default)]
pub struct Logged {
    /// The last transaction that it had when it last stood for election.
    pub position: Option<u64>,
    /// The length of the longest record that it has refused to read.
    pub refused: Option<u64>,
}

pub fn sort_lines(logged: watch::Sender<Logged>, heap_bytes: u64) -> impl FnMut(&str) -> Line + Send {
    let (mut is_in_error, mut refusals) = (true, Refusals::new(heap_bytes));
    move |line| {
        if let Some((_, zxid)) =
            line.split_once(": New election.").and_then(|it| it.1.split_once("proposed zxid=0x"))
        {
            let position = i64::from_str_radix(zxid.trim(), 16).ok().and_then(|it| it.try_into().ok());
            logged.send_modify(|it| it.position = position);
        }
        if let refused @ Some(_) = refusals.read(line) {
            logged.send_modify(|it| it.refused = it.refused.max(refused));
        }
        match line.split(' ').nth(2) {
            Some("INFO" | "WARN") => is_in_error = false,
            Some("ERROR" | "FATAL") => is_in_error = true,
            _ => {}
        }
        let is_noise = line.starts_with(char::is_whitespace)
            || line.starts_with("Picked up")
            || line.starts_with("Usage:");
        match line.starts_with("Terminating due to") || (is_in_error && !is_noise) {
            true => Line::Evidence,
            false => Line::Log,
        }
    }
}
