//! The store's file. It holds only integers, names and our own encoding, so it does not depend on how a version of
//! the database encodes anything else.

use prost::Message;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use std::io;
use std::path::Path;
use std::sync::Arc;
use tokio::sync::RwLock;

const FORMAT: u32 = 1;
/// The state is in memory, and the file is read only at a start.
const CACHE_SIZE: usize = 1 << 20;

pub const LOG: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("log");
const RECORDS: TableDefinition<'_, &str, &[u8]> = TableDefinition::new("records");

pub type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone)]
pub struct Disk(Arc<RwLock<Option<Database>>>);

impl Disk {
    pub fn create(path: &Path) -> io::Result<Self> {
        let create = || -> Fallible<_> {
            let database = Database::builder().set_cache_size(CACHE_SIZE).create(path)?;
            let transaction = database.begin_write()?;
            transaction.open_table(LOG)?;
            put(&transaction, "format", &FORMAT)?;
            transaction.commit()?;
            Ok(database)
        };
        Self::wrap(path, create())
    }

    /// Never creates the file: a controller that has lost it must not carry on with an empty state.
    pub fn open(path: &Path) -> io::Result<Self> {
        let open = || -> Fallible<_> {
            let database = Database::builder().set_cache_size(CACHE_SIZE).open(path)?;
            match get::<u32>(&database.begin_read()?, "format")? {
                Some(FORMAT) => Ok(database),
                other => {
                    Err(format!("it has format {}, which this version of Steading does not read", other.unwrap_or(0))
                        .into())
                }
            }
        };
        Self::wrap(path, open())
    }

    fn wrap(path: &Path, database: Fallible<Database>) -> io::Result<Self> {
        let database =
            database.map_err(|error| io::Error::other(format!("cannot open {}: {error}", path.display())))?;
        Ok(Self(Arc::new(RwLock::new(Some(database)))))
    }

    pub async fn close(&self) {
        self.0.write().await.take();
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Fallible<T> + Send + 'static,
    ) -> io::Result<T> {
        let database = self.0.clone().read_owned().await;
        tokio::task::spawn_blocking(move || work(database.as_ref().ok_or("the store is closed")?))
            .await?
            .map_err(io::Error::other)
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&ReadTransaction) -> Fallible<T> + Send + 'static,
    ) -> io::Result<T> {
        self.with(|database| read(&database.begin_read()?)).await
    }

    /// Returns once the change is on the disk.
    pub async fn write(
        &self,
        write: impl FnOnce(&WriteTransaction) -> Fallible<()> + Send + 'static,
    ) -> io::Result<()> {
        self.with(|database| {
            let transaction = database.begin_write()?;
            write(&transaction)?;
            Ok(transaction.commit()?)
        })
        .await
    }
}

pub fn get<M: Message + Default>(transaction: &ReadTransaction, name: &str) -> Fallible<Option<M>> {
    Ok(transaction.open_table(RECORDS)?.get(name)?.map(|bytes| M::decode(bytes.value())).transpose()?)
}

pub fn put(transaction: &WriteTransaction, name: &str, record: &impl Message) -> Fallible<()> {
    // In place, as a snapshot is large enough for one more copy to show in the peak of memory.
    let mut records = transaction.open_table(RECORDS)?;
    record.encode(&mut records.insert_reserve(name, record.encoded_len())?.as_mut())?;
    Ok(())
}

/// Reads a record inside the transaction that may replace it.
pub fn get_for_update<M: Message + Default>(transaction: &WriteTransaction, name: &str) -> Fallible<Option<M>> {
    Ok(transaction.open_table(RECORDS)?.get(name)?.map(|bytes| M::decode(bytes.value())).transpose()?)
}
