//! Byte streams over gRPC: a header that says what the stream is for, and then chunks.

use crate::rpc::Chunk;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use prost::Message;
use std::io;
use tokio::io::{AsyncBufRead, AsyncRead};
use tokio_util::io::{ReaderStream, StreamReader};
use tonic::metadata::MetadataValue;
use tonic::{Request, Status, Streaming};

/// In the metadata, so that a stream can be refused before any of it is sent.
const HEADER: &str = "steading-header-bin";
const CHUNK_SIZE: usize = 128 << 10;

pub fn with_header<T>(header: &impl Message, body: T) -> Request<T> {
    let mut request = Request::new(body);
    request.metadata_mut().insert_bin(HEADER, MetadataValue::from_bytes(&header.encode_to_vec()));
    request
}

pub fn header<M: Message + Default>(request: &Request<Streaming<Chunk>>) -> Result<M, Status> {
    let bytes = request.metadata().get_bin(HEADER).and_then(|value| value.to_bytes().ok());
    bytes.and_then(|bytes| M::decode(bytes).ok()).ok_or_else(|| Status::invalid_argument("the stream has no header"))
}

/// An error ends the stream, as a gRPC client has no way to send one. Images are told from stumps by their digest.
pub fn until_error<T, E>(stream: impl Stream<Item = Result<T, E>>) -> impl Stream<Item = T> {
    tokio_stream::StreamExt::map_while(stream, Result::ok)
}

pub fn chunks(reader: impl AsyncRead) -> impl Stream<Item = Chunk> {
    until_error(ReaderStream::with_capacity(reader, CHUNK_SIZE)).map(|data| Chunk { data })
}

pub fn bytes(chunks: Streaming<Chunk>) -> impl Stream<Item = io::Result<Bytes>> + Unpin {
    chunks.map_ok(|chunk| chunk.data).map_err(|status| io::Error::other(status.message().to_owned()))
}

pub fn reader(chunks: Streaming<Chunk>) -> impl AsyncBufRead + Unpin {
    StreamReader::new(bytes(chunks))
}
