//! Raft's log and vote.

use super::Types;
use super::disk::{Disk, LOG, get, put};
use super::encoding::{decode_entry, decode_log_id, decode_vote, encode_entry, encode_log_id, encode_vote};
use openraft::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use prost::Message;
use redb::ReadableTable;
use std::io;
use std::ops::RangeBounds;
use steading_model::state::Entry;
use steading_proto::link::versions::whole;

const VOTE: &str = "vote";
const COMMITTED: &str = "committed";
const PURGED: &str = "purged";

impl RaftLogReader<Types> for Disk {
    async fn try_get_log_entries<R: RangeBounds<u64>>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>> {
        let range = (range.start_bound().cloned(), range.end_bound().cloned());
        self.read(move |transaction| {
            let decode = |bytes: &[u8]| decode_entry(whole(Entry::decode(bytes)?, bytes.len())?);
            transaction.open_table(LOG)?.range(range)?.map(|row| decode(row?.1.value())).collect()
        })
        .await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.read(|transaction| Ok(get(transaction, VOTE)?.map(decode_vote))).await
    }
}

impl RaftLogStorage<Types> for Disk {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.read(|transaction| {
            let purged = get(transaction, PURGED)?;
            let last =
                transaction.open_table(LOG)?.last()?.map(|(_, bytes)| Entry::decode(bytes.value())).transpose()?;
            let last = last.and_then(|entry| entry.id).or(purged);
            Ok(LogState { last_purged_log_id: purged.map(decode_log_id), last_log_id: last.map(decode_log_id) })
        })
        .await
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let vote = encode_vote(vote);
        self.write(move |transaction| put(transaction, VOTE, &vote)).await
    }

    /// So that a controller that starts with no quorum still knows the state, and who has been revoked.
    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(move |transaction| committed.map_or(Ok(()), |id| put(transaction, COMMITTED, &encode_log_id(&id))))
            .await
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        self.read(|transaction| Ok(get(transaction, COMMITTED)?.map(decode_log_id))).await
    }

    async fn append<I: IntoIterator<Item = EntryOf<Types>>>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let rows: Vec<_> =
            entries.into_iter().map(|entry| (entry.log_id.index, encode_entry(entry).encode_to_vec())).collect();
        self.write(move |transaction| {
            let mut log = transaction.open_table(LOG)?;
            for (index, bytes) in rows {
                log.insert(index, bytes.as_slice())?;
            }
            Ok(())
        })
        .await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let first = last.map_or(0, |last| last.index + 1);
        self.write(move |transaction| Ok(transaction.open_table(LOG)?.retain_in(first.., |_, _| false)?)).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write(move |transaction| {
            transaction.open_table(LOG)?.retain_in(..=last.index, |_, _| false)?;
            put(transaction, PURGED, &encode_log_id(&last))
        })
        .await
    }
}
