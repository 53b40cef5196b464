//! Transactions that are longer than any request may be.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use zookeeper_client::{Acls, CreateMode};

use crate::harness::{Database, Engine, Fixed, Manifest, Site, Writer, ZooKeeper, eventually};

const PARENT: &str = "/many";

async fn started<E: Engine>(site: &Site, members: u32) -> Result<(Database<E>, Writer)> {
    site.store().await?;
    let db: Database<E> = site.create_of(&Manifest::of::<E>(members).backed_up(site, json!({}))).await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    writer.more(20).await.map(|()| (db, writer))
}

async fn children<const IS_FIXED: bool>(session: &ZooKeeper<IS_FIXED>) -> Result<i32> {
    session.client.sync(PARENT).await?;
    Ok(session.client.check_stat(PARENT).await?.context("no parent")?.num_children)
}

/// The record is in the log that each member reads at its start, and in the backup.
async fn outlives_a_restart_and_a_restore<const IS_FIXED: bool>(
    db: &Database<ZooKeeper<IS_FIXED>>,
    writer: Writer,
    count: i32,
) -> Result<()> {
    let has_count = async |session: &ZooKeeper<IS_FIXED>| {
        let found = children(session).await?;
        ensure!(found == count, "it has {found} nodes, not {count}");
        Ok(())
    };
    writer.more(20).await?;
    let ledger = writer.stop().await?;
    db.delete_every_pod().await?;
    db.running().await?;
    db.on_every_member(has_count).await?;
    ledger.verify(db).await?;

    let backup = db.back_up("long").await?;
    db.delete().await?;
    let manifest = Manifest::of::<ZooKeeper<IS_FIXED>>(1).named("copy");
    let copy: Database<ZooKeeper<IS_FIXED>> =
        db.site.create_of(&manifest.restoring::<ZooKeeper<IS_FIXED>>(&backup.name, None)).await?;
    tokio::try_join!(backup.verify(), copy.running())?;
    copy.on_every_member(has_count).await?;
    ledger.verify(&copy).await
}

pub async fn a_session_with_many_ephemeral_nodes_ends(site: Site) -> Result<()> {
    let (db, writer) = started::<ZooKeeper>(&site, 3).await?;
    let (session, ephemeral) = (db.connect().await?, CreateMode::Ephemeral.with_acls(Acls::anyone_all()));
    session.ensure(PARENT).await?;
    for thousand in 0..12 {
        let mut multi = session.client.new_multi_writer();
        for number in thousand * 1000..(thousand + 1) * 1000 {
            multi.add_create(&format!("{PARENT}/{number:0200}"), b"", &ephemeral)?;
        }
        multi.commit().await?;
    }
    ensure!(children(&session).await? == 12_000, "the nodes were not made");
    drop(session);
    eventually("the session's nodes to go", async || {
        ensure!(children(&db.try_connect().await?).await? == 0, "they are still there");
        Ok(())
    })
    .await?;
    outlives_a_restart_and_a_restore(&db, writer, 0).await
}

/// The request is just within the limit of 1 MiB, and each node adds ten bytes to the transaction.
pub async fn a_multi_outgrows_its_request_in_3_4(site: Site) -> Result<()> {
    const NODES: i32 = 7000;
    let (db, writer) = started::<Fixed>(&site, 3).await?;
    db.connect().await?.ensure(PARENT).await?;
    // The followers restart to read it, so the first attempt gets no answer and may or may not have been made.
    eventually("the nodes to be made", async || {
        if children(&db.try_connect().await?).await? == 0 {
            let leader = db.address_of(&db.primary().await?).await?;
            create_in_one_multi(&leader, &format!("{PARENT}/{:094}", 0), NODES).await?;
            bail!("they have only just been asked for");
        }
        Ok(())
    })
    .await?;
    outlives_a_restart_and_a_restore(&db, writer, NODES).await
}

/// The client library puts an operation into every `multi` that 3.4 does not know.
async fn create_in_one_multi(host: &str, stem: &str, count: i32) -> Result<()> {
    const MULTI: i32 = 14;
    const CREATE: i32 = 1;
    const EVERY_RIGHT: i32 = 31;
    const SEQUENTIAL: i32 = 2;
    let number = |value: i32| value.to_be_bytes().to_vec();
    let framed = |bytes: &[u8]| [number(bytes.len() as i32), bytes.to_vec()].concat();
    let header = |kind, is_last: bool| [number(kind), vec![is_last.into()], number(-1)].concat();
    let open_to_all = [number(1), number(EVERY_RIGHT), framed(b"world"), framed(b"anyone")].concat();
    let create =
        [header(CREATE, false), framed(stem.as_bytes()), framed(b""), open_to_all, number(SEQUENTIAL)];
    let login = [vec![0; 12], number(10_000), vec![0; 8], framed(&[0; 16])];
    let multi = [number(1), number(MULTI), create.concat().repeat(count as usize), header(-1, true)];

    let mut socket = TcpStream::connect((host, 2181)).await?;
    for request in [login.concat(), multi.concat()] {
        socket.write_all(&framed(&request)).await?;
        let mut answer = vec![0; socket.read_u32().await? as usize];
        socket.read_exact(&mut answer).await?;
    }
    Ok(())
}
