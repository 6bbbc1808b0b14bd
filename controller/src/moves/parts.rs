//! Copying a machine's files by way of the leader, a window at a time, and checking the copies.

use super::journey::{End, Journey, ask};
use steading_proto::rpc::{MoveCall, Part, Window};
use tonic::Status;

/// Returns once each part has been read back from the new host's disk, and found equal to the old host's.
pub async fn copy(
    journey: &Journey<'_>,
    old: &End,
    new: &End,
    parts: impl Iterator<Item = &Part>,
) -> Result<(), Status> {
    for part in parts {
        let transfer = Transfer { journey, old, new, part };
        // What an interrupted attempt has left is built on, unless it proves to be wrong.
        let left = transfer.flush().await?;
        if left > 0 && left <= part.size && transfer.complete_from(left).await? {
            continue;
        }
        if !transfer.complete_from(0).await? {
            return Err(Status::failed_precondition(format!(
                "host {} reads back something else than the {} that it was sent",
                new.host, part.role
            )));
        }
    }
    Ok(())
}

struct Transfer<'a> {
    journey: &'a Journey<'a>,
    old: &'a End,
    new: &'a End,
    part: &'a Part,
}

fn at(offset: u64) -> Option<Window> {
    Some(Window { offset, ..Default::default() })
}

impl Transfer<'_> {
    fn part(&self) -> Option<Part> {
        Some(self.part.clone())
    }

    fn report(&self, doing: &str, offset: u64) {
        self.journey.report(format!("{doing} the {}", self.part.role), offset, self.part.size);
    }

    /// Returns how much the new host has.
    async fn flush(&self) -> Result<u64, Status> {
        Ok(ask!(self.new, flush, part: self.part()).await?.length)
    }

    /// Returns whether the copy is then right.
    async fn complete_from(&self, offset: u64) -> Result<bool, Status> {
        self.send_from(offset).await?;
        self.flush().await?;
        self.compare().await
    }

    async fn send_from(&self, offset: u64) -> Result<(), Status> {
        let read = |offset| ask!(self.old, read, part: self.part(), window: at(offset));
        self.report("copying", offset);
        let mut window = read(offset).await?;
        loop {
            let (end, is_last) = (window.offset + window.length, window.length == 0);
            let write = ask!(self.new, write, part: self.part(), window: Some(window));
            if is_last {
                return write.await.map(drop);
            }
            (window, _) = tokio::try_join!(read(end), write)?;
            self.report("copying", end);
        }
    }

    async fn compare(&self) -> Result<bool, Status> {
        let mut offset = 0;
        loop {
            self.report("verifying", offset);
            let (old, new) = tokio::try_join!(
                ask!(self.old, digest, part: self.part(), window: at(offset)),
                ask!(self.new, digest, part: self.part(), window: at(offset))
            )?;
            if old != new || old.length == 0 {
                return Ok(old == new);
            }
            offset += old.length;
        }
    }
}
