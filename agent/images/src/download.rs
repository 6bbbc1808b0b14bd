//! Gets a URL's content into the store, over as many connections as it takes.

use crate::{
    Cached, Error, Fault,
    flights::Reporter,
    http::{self, Version},
    intake::{Intake, blocking},
    limits::Limits,
    store::{Origin, Store},
};
use reqwest::{Client, Response, StatusCode, Url};

pub struct Download<'a> {
    pub store: &'a Store,
    pub limits: Limits,
    pub url: &'a Url,
    /// Empty if whatever the URL serves will do.
    pub digest: &'a str,
    pub reporter: Reporter,
}

/// One version of the content, received up to some point. It outlives a broken connection.
struct Transfer {
    intake: Intake,
    version: Version,
    total: Option<u64>,
}

enum Setback {
    Remote(Fault),
    Local(Error),
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Remote(fault)
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl Download<'_> {
    pub async fn run(self) -> Result<Cached, Error> {
        let (url, limits) = (http::printable(self.url), self.limits);
        let client = blocking(move || http::client(&limits)).await;
        let client = client.map_err(|source| Error::Download { url: url.clone(), source })?;
        let mut broken_off = None;
        let (mut attempts, mut fruitless, mut furthest) = (0, 0, 0);
        loop {
            let source = match self.attempt(&client, &mut broken_off).await {
                Ok(image) => return Ok(image),
                Err(Setback::Local(error)) => return Err(error),
                Err(Setback::Remote(fault)) if fault.is_worth_retrying() => fault,
                Err(Setback::Remote(source)) => return Err(Error::Download { url, source }),
            };
            let reached = broken_off.as_ref().map_or(0, |transfer| transfer.intake.received());
            attempts += 1;
            fruitless = if reached > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(reached);
            if fruitless >= limits.fruitless_attempts || attempts >= limits.attempts {
                return Err(Error::GaveUp { url, attempts, source });
            }
            tracing::info!(%url, reached, reason = %source, "retrying a download");
            tokio::time::sleep(limits.first_pause * (1 << fruitless)).await;
        }
    }

    /// Makes one request. After a fault, `broken_off` holds what the next attempt can build on.
    async fn attempt(&self, client: &Client, broken_off: &mut Option<Transfer>) -> Result<Cached, Setback> {
        // Without a validator or a digest, nothing would notice two versions being joined.
        broken_off.take_if(|transfer| transfer.version.exact().is_none() && self.digest.is_empty());
        let previous = if broken_off.is_none() { self.previous_download() } else { None };
        let request = client.get(self.url.clone());
        let request = match (&*broken_off, &previous) {
            (Some(transfer), _) => transfer.version.rest_from(transfer.intake.received(), request),
            (None, Some((version, _))) => version.unless_current(request),
            (None, None) => request,
        };
        let response = self.unless_stalled(request.send()).await?;

        let mut transfer = match (response.status(), previous) {
            (StatusCode::OK, _) => {
                *broken_off = None;
                let intake = Intake::start(self.store, self.digest, self.limits.decompressed_size)?;
                Transfer { intake, version: Version::of(&response), total: response.content_length() }
            }
            (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE, _) if broken_off.is_some() => {
                broken_off.take().and_then(|transfer| transfer.continued_by(&response)).ok_or(Fault::NotResumed)?
            }
            (StatusCode::NOT_MODIFIED, Some((_, image))) => return Ok(image),
            (status, _) => return Err(Fault::Status(status).into()),
        };
        if let Err(setback) = self.read_body(response, &mut transfer).await {
            *broken_off = Some(transfer);
            return Err(setback);
        }
        let image = transfer.intake.finish().await?;
        self.remember(Origin { digest: image.digest.clone(), version: transfer.version }).await;
        Ok(image)
    }

    async fn read_body(&self, mut response: Response, transfer: &mut Transfer) -> Result<(), Setback> {
        loop {
            let received = transfer.intake.received();
            self.reporter.report(received, transfer.total.unwrap_or(0));
            match (self.unless_stalled(response.chunk()).await?, transfer.total) {
                (Some(chunk), _) => transfer.intake.push(chunk).await?,
                (None, Some(total)) if received != total => return Err(Fault::Incomplete { received, total }.into()),
                (None, _) => return Ok(()),
            }
        }
    }

    async fn unless_stalled<T>(&self, step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Fault> {
        let stall = self.limits.stall;
        Ok(tokio::time::timeout(stall, step).await.map_err(|_| Fault::Stalled(stall))??)
    }

    /// What this URL served last time, if that is still cached and no digest decides the matter.
    fn previous_download(&self) -> Option<(Version, Cached)> {
        let origin = self.store.origin(self.url.as_str()).filter(|_| self.digest.is_empty())?;
        Some((origin.version, self.store.get(&origin.digest)?))
    }

    async fn remember(&self, origin: Origin) {
        // A fetch without a digest promises SHA-256, so it has no use for an image stored under another.
        if !origin.digest.starts_with("sha256:") {
            return;
        }
        let (store, url) = (self.store.clone(), self.url.clone());
        if let Err(error) = blocking(move || store.remember(url.as_str(), &origin)).await {
            tracing::warn!(%error, "an unchanged image may be downloaded again");
        }
    }
}

impl Transfer {
    /// Some servers ignore `If-Range`, and a redirect can lead to another mirror each time.
    fn continued_by(self, response: &Response) -> Option<Self> {
        let (start, total) = http::content_range(response)?;
        let fits = start == self.intake.received()
            && self.total.is_none_or(|known| known == total)
            && !self.version.is_contradicted_by(&Version::of(response));
        fits.then_some(Self { total: Some(total), ..self })
    }
}
