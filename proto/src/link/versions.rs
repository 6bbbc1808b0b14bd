//! Talking to another version: what each end can do, and whether a message has arrived with all its fields.

use crate::rpc::Build;
use prost::Message;
use std::sync::LazyLock;
use steading_model::CAPABILITIES;
use tonic::{Request, Status};

const SIZE: &str = "steading-size";

static OWN: LazyLock<Build> = LazyLock::new(|| {
    // A controller that withholds what is new keeps the way back to the older version open.
    let withheld = std::env::var("STEADING_WITHHOLD").unwrap_or_default();
    let offered = CAPABILITIES.into_iter().filter(|name| !withheld.split(',').any(|it| it.trim() == *name));
    Build { version: env!("CARGO_PKG_VERSION").into(), capabilities: offered.map(String::from).collect() }
});

impl Build {
    pub fn own() -> &'static Self {
        &OWN
    }

    /// Such as "Steading 0.1.0, which lacks `xslt`". `None` if it has them all.
    pub fn shortfall<'a>(&self, needs: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let lacking = needs.into_iter().filter(|need| !self.capabilities.iter().any(|has| has == need));
        let lacking: Vec<_> = lacking.map(|need| format!("`{need}`")).collect();
        (!lacking.is_empty()).then(|| format!("Steading {}, which lacks {}", self.version, lacking.join(", ")))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it is from a later version of Steading than {}, which would lose a part of it", env!("CARGO_PKG_VERSION"))]
pub struct Later;

/// Fields are never removed, so a message is shorter than the `size` that it was decoded from only if some are unknown.
pub fn whole<M: Message>(message: M, size: usize) -> Result<M, Later> {
    if message.encoded_len() < size { Err(Later) } else { Ok(message) }
}

/// For a message of which no field may be ignored. The receiver calls [`unpack`].
pub fn pack<M: Message>(message: M) -> Request<M> {
    let mut request = Request::new(message);
    let size = request.get_ref().encoded_len();
    request.metadata_mut().insert(SIZE, size.into());
    request
}

/// `what` names the message, for the refusal.
pub fn unpack<M: Message>(request: Request<M>, what: &str) -> Result<M, Status> {
    let size = request.metadata().get(SIZE).and_then(|size| size.to_str().ok()?.parse().ok());
    whole(request.into_inner(), size.unwrap_or(0))
        .map_err(|later| Status::failed_precondition(format!("{what} is refused: {later}; upgrade the controllers")))
}
