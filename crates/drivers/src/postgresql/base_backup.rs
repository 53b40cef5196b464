//! A base backup of a server that has tablespaces, as one tar. The server sends a tar for each, which `pg_basebackup`
//! can put only into files, so this speaks the replication protocol itself.

use std::{
    io::{self, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::{
    backend::{DataRowBody, Message},
    frontend,
};
use tokio_postgres::types::PgLsn;

/// The server is silent during the first checkpoint.
const SILENCE: Duration = Duration::from_secs(3600);
/// From this major on, the command has another syntax, and all tars come in one stream of tagged messages.
const TAGS_ITS_DATA: u32 = 15;

/// Puts each tablespace's files under `pg_tblspc/OID`, and returns where the backup's log begins and ends.
pub fn write(socket: &Path, user: &str, major: u32, output: &mut dyn Write) -> io::Result<[PgLsn; 2]> {
    let mut server = Server::connect(socket, user, major >= TAGS_ITS_DATA)?;
    server.send(match server.tags_its_data {
        true => "BASE_BACKUP (CHECKPOINT 'fast', WAL, WAIT false, TABLESPACE_MAP)",
        false => "BASE_BACKUP FAST WAL NOWAIT TABLESPACE_MAP",
    })?;
    let (start, tablespaces) = (server.position()?, server.column()?);
    let mut whole = tar::Builder::new(output);
    server.skip_to_data()?;
    for oid in tablespaces {
        let folder = oid.map(|it| Path::new("pg_tblspc").join(it)).unwrap_or_default();
        let mut stream = Tar { server: &mut server, chunk: Bytes::new(), has_ended: false };
        for entry in tar::Archive::new(&mut stream).entries()? {
            let mut entry = entry?;
            whole.append_data(&mut entry.header().clone(), folder.join(entry.path()?), &mut entry)?;
        }
        io::copy(&mut stream, &mut io::sink())?;
    }
    let end = server.position()?;
    whole.finish().map(|()| [start, end])
}

struct Server {
    socket: BufReader<UnixStream>,
    tags_its_data: bool,
}

impl Server {
    fn connect(path: &Path, user: &str, tags_its_data: bool) -> io::Result<Self> {
        let (mut socket, mut hello) = (UnixStream::connect(path)?, BytesMut::new());
        socket.set_read_timeout(Some(SILENCE))?;
        frontend::startup_message([("user", user), ("replication", "true")], &mut hello)?;
        socket.write_all(&hello)?;
        let mut server = Self { socket: BufReader::new(socket), tags_its_data };
        while !matches!(server.receive()?, Some(Message::ReadyForQuery(_))) {}
        Ok(server)
    }

    fn send(&mut self, command: &str) -> io::Result<()> {
        let mut query = BytesMut::new();
        frontend::query(command, &mut query)?;
        self.socket.get_mut().write_all(&query)
    }

    /// Fails in the server's words if it sends an error.
    fn receive(&mut self) -> io::Result<Option<Message>> {
        let mut bytes = BytesMut::zeroed(5);
        self.socket.read_exact(&mut bytes)?;
        bytes.resize(1 + (&bytes[1..]).get_u32().max(4) as usize, 0);
        self.socket.read_exact(&mut bytes[5..])?;
        match Message::parse(&mut bytes)? {
            Some(Message::ErrorResponse(error)) => {
                let words = error.fields().find(|it| Ok(it.type_() == b'M'))?;
                Err(io::Error::other(String::from_utf8_lossy(
                    words.as_ref().map_or(&[], |it| it.value_bytes()),
                )))
            }
            message => Ok(message),
        }
    }

    /// The first column of the next result.
    fn column(&mut self) -> io::Result<Vec<Option<String>>> {
        let first = |row: DataRowBody| {
            let range = row.ranges().next()?.flatten();
            io::Result::Ok(range.map(|it| String::from_utf8_lossy(&row.buffer()[it]).into_owned()))
        };
        let mut column = Vec::new();
        loop {
            match self.receive()? {
                Some(Message::DataRow(row)) => column.push(first(row)?),
                Some(Message::CommandComplete(_)) => return Ok(column),
                _ => {}
            }
        }
    }

    fn position(&mut self) -> io::Result<PgLsn> {
        let text = self.column()?.pop().flatten().unwrap_or_default();
        text.parse()
            .map_err(|_| io::Error::other(format!("the server gives {text:?} as a position in its log")))
    }

    /// The message that begins a tagged tar also ends the one before, so the first has to be passed over.
    fn skip_to_data(&mut self) -> io::Result<()> {
        while self.tags_its_data && self.chunk()?.is_some() {}
        Ok(())
    }

    /// `None` at the end of a tar.
    fn chunk(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            match self.receive()? {
                Some(Message::CopyDone) => return Ok(None),
                Some(Message::CopyData(data)) if !self.tags_its_data => return Ok(Some(data.into_bytes())),
                Some(Message::CopyData(data)) => match data.data().first() {
                    Some(b'd') => return Ok(Some(data.into_bytes().slice(1..))),
                    Some(b'n') => return Ok(None),
                    _ => {}
                },
                _ => {}
            }
        }
    }
}

struct Tar<'a> {
    server: &'a mut Server,
    chunk: Bytes,
    has_ended: bool,
}

impl Read for Tar<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() && !self.has_ended {
            match self.server.chunk()? {
                Some(chunk) => self.chunk = chunk,
                None => self.has_ended = true,
            }
        }
        (&mut self.chunk).reader().read(bytes)
    }
}
