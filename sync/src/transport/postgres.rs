//! The `postgres` upstream: one INSERT a batch. A unique index makes a redelivery add nothing.

use std::sync::Arc;

use edge_state::Lane;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, NoTls};

use super::link::{Batch, Event, Layout, Limits, Link, LinkSettings, Transport};
use crate::failure::Failure;
use crate::net::endpoint::{Endpoint, Stream};
use crate::net::secret::Secret;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xD2, 0x16, 0x2F];
const COLUMNS: [(&str, &str); 11] = [
    ("gateway", "text"),
    ("stream", "text"),
    ("seq", "bigint"),
    ("source", "text"),
    ("device", "text"),
    ("message", "text"),
    ("time", "timestamptz"),
    ("fields", "jsonb"),
    ("tags", "jsonb"),
    ("rule", "text"),
    ("state", "text"),
];
/// An answer must mean that the rows are on disk.
const DURABLE: &str = "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// Gives whether this user may insert, whether an index finds repeats, and an index that would take two different
/// readings for repeats. It gives no row if the table is absent. A view's own rules must see to repeats.
const INSPECT: &str = "
    SELECT has_any_column_privilege(c.oid, 'INSERT'), c.relkind NOT IN ('r', 'p') OR EXISTS (
        SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
        AND i.indexprs IS NULL AND (
            SELECT array_agg(attname::text) @> $2 AND array_agg(attname::text) <@ $3
            FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (i.indkey))), (
        SELECT min(i.indexrelid::regclass::text) FROM pg_index i
        WHERE i.indrelid = c.oid AND (i.indisunique OR i.indisexclusion) AND (
            SELECT coalesce(array_agg(attname::text) <@ $3 AND NOT array_agg(attname::text) @> $2[2:], true)
            FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (i.indkey)))
    FROM pg_class c WHERE c.oid = to_regclass($1)";

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PostgresTarget {
    pub endpoint: Endpoint,
    user: String,
    pub password: Option<Secret>,
    pub database: String,
    pub table: String,
}

impl PostgresTarget {
    pub fn new(endpoint: Endpoint, user: String, database: String) -> PostgresTarget {
        PostgresTarget {
            endpoint,
            user,
            password: None,
            database,
            table: "readings".into(),
        }
    }

    fn table_of(&self, lane: Lane) -> Table {
        let is_alerts = lane == Lane::Alerts;
        let name = format!(
            "\"{}{}\"",
            self.table.replace('"', "\"\""),
            if is_alerts { "_alerts" } else { "" }
        );
        let key = ["gateway", "stream", "seq"]
            .into_iter()
            .chain(is_alerts.then_some("rule"))
            .collect();
        Table {
            name,
            columns: &COLUMNS[..9 + 2 * usize::from(is_alerts)],
            key,
        }
    }

    /// The task that drives the connection ends when `tasks` is dropped.
    async fn open(&self, tasks: &mut JoinSet<Failure>) -> Result<Client, Failure> {
        let mut socket = self.endpoint.dial().await?;
        let stream: Box<dyn Stream> = match &self.endpoint.tls {
            None => Box::new(socket),
            Some(tls) => {
                socket.write_all(&SSL_REQUEST).await?;
                if socket.read_u8().await? != b'S' {
                    return Err(Failure::refused("the server does not offer TLS"));
                }
                Box::new(tls.connect(&self.endpoint.host, socket).await?)
            }
        };
        let mut config = Config::new();
        config
            .user(&self.user)
            .dbname(&self.database)
            .application_name("edge-agent")
            .ssl_mode(SslMode::Disable);
        self.password
            .iter()
            .for_each(|password| _ = config.password(&password.0));
        let (client, connection) = config.connect_raw(stream, NoTls).await?;
        tasks.spawn(async {
            connection.await.map_or_else(Failure::from, |()| {
                Failure::broken("the server closed the connection")
            })
        });
        client.batch_execute(DURABLE).await?;
        Ok(client)
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Failure {
        match (error.as_db_error(), std::error::Error::source(&error)) {
            (Some(refusal), _) => Failure::refused(format_args!(
                "the server answered {}: {}",
                refusal.code().code(),
                refusal.message()
            )),
            (None, Some(cause)) => Failure::broken(format_args!("{error}: {cause}")),
            (None, None) => Failure::broken(error),
        }
    }
}

struct Table {
    /// In quotes.
    name: String,
    columns: &'static [(&'static str, &'static str)],
    /// The columns of a row's identity.
    key: Vec<&'static str>,
}

impl Table {
    fn column_list(&self, spell: impl Fn(&str, &str) -> String) -> String {
        Vec::from_iter(self.columns.iter().map(|(name, kind)| spell(name, kind))).join(", ")
    }

    /// TimescaleDB wants the time in every unique index.
    fn unique(&self) -> String {
        format!("UNIQUE ({}, time)", self.key.join(", "))
    }

    /// Says whether it exists, and fails if it cannot take each row exactly once.
    async fn inspect(&self, client: &Client) -> Result<bool, Failure> {
        let (name, columns) = (
            &self.name,
            Vec::from_iter(self.columns.iter().map(|(name, _)| *name)),
        );
        let parameters = [
            (name as _, Type::TEXT),
            (&self.key as _, Type::TEXT_ARRAY),
            (&columns as _, Type::TEXT_ARRAY),
        ];
        match client
            .query_typed(INSPECT, &parameters)
            .await?
            .first()
            .map(|row| {
                Ok::<_, Failure>((
                    row.try_get(0)?,
                    row.try_get(1)?,
                    row.try_get::<_, Option<String>>(2)?,
                ))
            })
            .transpose()?
        {
            Some((false, ..)) => Err(Failure::refused(format_args!(
                "this user may not INSERT into the table {name}"
            ))),
            Some((_, true, Some(index))) => Err(Failure::refused(format_args!(
                "the unique index {index} would make different readings one row; drop it, or add `stream` and `seq` to it"
            ))),
            Some((_, false, _)) => Err(Failure::refused(format_args!(
                "a redelivery would double rows; run ALTER TABLE {name} ADD {}",
                self.unique()
            ))),
            found => Ok(found.is_some()),
        }
    }

    async fn prepare(&self, client: &Client) -> Result<(), Failure> {
        if !self.inspect(client).await? {
            let columns = self.column_list(|name, kind| match name {
                "state" => format!("{name} {kind}"),
                _ => format!("{name} {kind} NOT NULL"),
            });
            let made = client
                .batch_execute(&format!(
                    "CREATE TABLE IF NOT EXISTS {} ({columns}, {})",
                    self.name,
                    self.unique()
                ))
                .await;
            made.map_err(|error| {
                Failure::refused(format_args!(
                    "cannot make the table {}: {}",
                    self.name,
                    Failure::from(error)
                ))
            })?;
        }
        Ok(())
    }

    /// Naming the index would need the right to SELECT.
    async fn insert(&self, client: &Client, rows: &str) -> Result<(), tokio_postgres::Error> {
        let (names, typed) = (
            self.column_list(|name, _| name.into()),
            self.column_list(|name, kind| format!("{name} {kind}")),
        );
        let statement = format!(
            "INSERT INTO {} ({names}) SELECT * FROM jsonb_to_recordset($1::jsonb) AS r({typed}) ON CONFLICT DO NOTHING",
            self.name
        );
        client
            .query_typed(&statement, &[(&rows, Type::TEXT)])
            .await
            .map(drop)
    }
}

pub(crate) struct Inserter {
    target: PostgresTarget,
    client: Arc<Client>,
    limits: Limits,
    connection: JoinSet<Failure>,
    inserts: JoinSet<Result<Event, Failure>>,
    /// A user who has no table for alerts must still get readings through, so it is looked at only for the first.
    has_alert_table: bool,
}

impl Transport for PostgresTarget {
    type Link = Inserter;

    fn layout(&self) -> Layout {
        Layout::Document
    }

    async fn probe(&self, _: &LinkSettings) -> Result<&'static str, Failure> {
        let (mut connection, table) = (JoinSet::new(), self.table_of(Lane::Readings));
        let client = self.open(&mut connection).await?;
        if table.inspect(&client).await? {
            table.insert(&client, "[]").await?;
            return Ok("it takes the login, and rows for its table");
        }
        let may_create = client
            .query_typed(
                "SELECT WHERE has_schema_privilege(current_schema(), 'CREATE')",
                &[],
            )
            .await?;
        match may_create.is_empty() {
            true => Err(Failure::refused(format_args!(
                "the table {} is absent, and this user may not make it",
                table.name
            ))),
            false => Ok("it takes the login, and the table will be made"),
        }
    }

    async fn connect(&self, settings: &LinkSettings) -> Result<Inserter, Failure> {
        let mut connection = JoinSet::new();
        let client = self.open(&mut connection).await?;
        self.table_of(Lane::Readings).prepare(&client).await?;
        let (max_bytes, batch_timeout) = (settings.max_message_bytes, Some(settings.ack_timeout));
        Ok(Inserter {
            target: self.clone(),
            client: Arc::new(client),
            limits: Limits {
                max_payload_bytes: max_bytes,
                max_batch_bytes: max_bytes,
                max_in_flight: 1,
                batch_timeout,
            },
            connection,
            inserts: JoinSet::new(),
            has_alert_table: false,
        })
    }
}

impl Link for Inserter {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn send(&mut self, Batch { id, lane, payload }: Batch) -> Result<(), Failure> {
        let (client, table) = (self.client.clone(), self.target.table_of(lane));
        let is_new = lane == Lane::Alerts && !std::mem::replace(&mut self.has_alert_table, true);
        let rows = String::from_utf8(payload).map_err(Failure::broken)?;
        self.inserts.spawn(async move {
            if is_new {
                table.prepare(&client).await?;
            }
            match table.insert(&client, &rows).await {
                // Bad data, or a violated constraint.
                Err(error)
                    if error.code().is_some_and(|code| {
                        ["22", "23"]
                            .iter()
                            .any(|class| code.code().starts_with(class))
                    }) =>
                {
                    Ok(Event::Refused(id, error.into()))
                }
                outcome => Ok(outcome.map(|()| Event::Accepted(id))?),
            }
        });
        Ok(())
    }

    async fn next(&mut self) -> Result<Event, Failure> {
        tokio::select! {
            biased;
            Some(inserted) = self.inserts.join_next() => inserted.map_err(Failure::broken)?,
            ended = self.connection.join_next() => Err(ended.and_then(Result::ok).unwrap_or_else(|| Failure::broken("the connection has ended"))),
        }
    }
}
