//! Calls that are routed with `nodes`: they always succeed, and each node's failure is in its `metadata`.

use std::convert::Infallible;

use bytes::{Buf, Bytes};
use futures::stream::{self, StreamExt};
use http_body_util::{BodyStream, StreamBody};
use hyper::{HeaderMap, Request, Response, body::Frame};
use prost::Message;
use steading_talos_api::{common, rpc};
use tonic::{Code, Status, body::Body};

use super::{Items, answer, find, method_of};
use crate::simulator::System;

const STREAMS: [&str; 6] =
    ["Events", "Read", "Kubeconfig", "EtcdSnapshot", "ImageService/Pull", "LifecycleService/Upgrade"];

/// The shape of every unary response.
#[derive(Message)]
struct Messages {
    #[prost(bytes = "vec", repeated, tag = "1")]
    messages: Vec<Vec<u8>>,
}

/// tonic never splits a message between frames.
fn split(mut data: Bytes) -> Vec<Result<Vec<u8>, Status>> {
    let mut messages = Vec::new();
    while data.has_remaining() {
        data.advance(1);
        let length = data.get_u32() as usize;
        messages.push(Ok(data.split_to(length).into()));
    }
    messages
}

fn failure(headers: &HeaderMap) -> Option<Status> {
    Status::from_header_map(headers).filter(|status| status.code() != Code::Ok)
}

async fn replies(from: &System, target: &str, request: Request<Bytes>) -> Result<Items<Vec<u8>>, Status> {
    let response = answer(find(from, target)?, request).await?;
    failure(response.headers()).map_or(Ok(()), Err)?;
    let frames = BodyStream::new(response.into_body()).map(|frame| match frame.map(Frame::into_data) {
        Ok(Ok(data)) => split(data),
        Ok(Err(other)) => other.trailers_ref().and_then(failure).into_iter().map(Err).collect(),
        Err(status) => vec![Err(status)],
    });
    Ok(frames.flat_map(stream::iter).boxed())
}

/// Protobuf merges messages that are joined, and `metadata` is field 1 of every element.
fn label(target: &str, element: Result<Vec<u8>, Status>) -> Vec<u8> {
    let status = element.as_ref().err().map(|it| rpc::Status { code: it.code().into(), message: it.message().into() });
    let error = element.as_ref().err().map(|it| format!("rpc error: code = {:?} desc = {}", it.code(), it.message()));
    let metadata = common::Metadata { hostname: target.into(), error: error.unwrap_or_default(), status };
    [element.unwrap_or_default(), common::Data { metadata: Some(metadata), bytes: Vec::new() }.encode_to_vec()].concat()
}

pub async fn to(from: &System, targets: Vec<String>, request: Request<Bytes>) -> Response<Body> {
    let is_stream = STREAMS.contains(&method_of(&request).as_str());
    let mut all = Vec::new();
    for target in targets {
        let replies = replies(from, &target, request.clone()).await;
        let replies = replies.unwrap_or_else(|status| stream::iter([Err(status)]).boxed());
        let element = move |reply: Vec<u8>| match is_stream {
            true => reply,
            false => Messages::decode(&*reply).unwrap_or_default().messages.concat(),
        };
        all.push(replies.map(move |reply| label(&target, reply.map(element))));
    }
    let mut messages = stream::select_all(all).boxed();
    if !is_stream {
        messages = stream::iter([Messages { messages: messages.collect().await }.encode_to_vec()]).boxed();
    }
    let frame = |it: Vec<u8>| Frame::data(Bytes::from([&[0][..], &(it.len() as u32).to_be_bytes(), &it].concat()));
    let (head, ()) = Status::ok("").into_http::<()>().into_parts();
    let frames = messages.map(frame).chain(stream::iter([Frame::trailers(head.headers)]));
    let mut response = Response::new(Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))));
    response.headers_mut().insert("content-type", tonic::metadata::GRPC_CONTENT_TYPE);
    response
}
