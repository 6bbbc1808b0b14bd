//! The calls that the `virt` crate does not wrap, or wraps with something lost.
#![allow(unsafe_code)]

use super::Fault;
use std::ffi::CString;
use std::ptr::null_mut;
use virt::domain::Domain;
use virt::error::Error;
use virt::stream::Stream;
use virt::sys;

const WOULD_BLOCK: i32 = -2;

/// Reads from a non-blocking stream. `None` means "nothing yet", which the crate cannot tell from a failure.
pub fn receive(stream: &Stream, buffer: &mut [u8]) -> Result<Option<usize>, Error> {
    // SAFETY: the stream is alive for the call, and libvirt writes at most `buffer.len()` bytes.
    match unsafe { sys::virStreamRecv(stream.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) } {
        WOULD_BLOCK => Ok(None),
        count => usize::try_from(count).map(Some).map_err(|_| Error::last_error()),
    }
}

/// Skips `length` bytes of a sparse upload.
pub fn send_hole(stream: &Stream, length: u64) -> Result<(), Error> {
    // SAFETY: the stream is alive for the call, and no memory is passed.
    match unsafe { sys::virStreamSendHole(stream.as_ptr(), length.cast_signed(), 0) } {
        0 => Ok(()),
        _ => Err(Error::last_error()),
    }
}

fn checked(status: i32) -> Result<i32, Fault> {
    if status < 0 { Err(Error::last_error().into()) } else { Ok(status) }
}

fn c_string(text: &str) -> Result<CString, Fault> {
    CString::new(text).map_err(|error| Fault::failed(error.to_string()))
}

/// Into a volume that exists. libvirt copies a persistent domain's disk only if the job may be lost when it stops.
pub fn start_block_copy(domain: &Domain, disk: &str, destination: &str) -> Result<(), Fault> {
    let (disk, destination) = (c_string(disk)?, c_string(destination)?);
    let flags = sys::VIR_DOMAIN_BLOCK_COPY_REUSE_EXT | sys::VIR_DOMAIN_BLOCK_COPY_TRANSIENT_JOB;
    // SAFETY: the domain and both strings are alive for the call, and there are no parameters to read.
    checked(unsafe {
        sys::virDomainBlockCopy(domain.as_ptr(), disk.as_ptr(), destination.as_ptr(), null_mut(), 0, flags)
    })
    .map(drop)
}

/// The bytes done and the total. `None` if the disk has no job.
pub fn block_job_progress(domain: &Domain, disk: &str) -> Result<Option<(u64, u64)>, Fault> {
    let (disk, mut job) = (c_string(disk)?, sys::virDomainBlockJobInfo { type_: 0, bandwidth: 0, cur: 0, end: 0 });
    // SAFETY: the domain and the string are alive for the call, and libvirt writes only to `job`.
    let jobs = checked(unsafe { sys::virDomainGetBlockJobInfo(domain.as_ptr(), disk.as_ptr(), &raw mut job, 0) })?;
    Ok((jobs > 0).then_some((job.cur, job.end)))
}

/// Cancels or pivots, and returns once that is done.
pub fn end_block_job(domain: &Domain, disk: &str, flags: u32) -> Result<(), Fault> {
    let disk = c_string(disk)?;
    // SAFETY: the domain and the string are alive for the call.
    checked(unsafe { sys::virDomainBlockJobAbort(domain.as_ptr(), disk.as_ptr(), flags) }).map(drop)
}

/// To the running machine.
pub fn add_iothread(domain: &Domain, id: u32) -> Result<(), Fault> {
    // SAFETY: the domain is alive for the call, and no memory is passed.
    checked(unsafe { sys::virDomainAddIOThread(domain.as_ptr(), id, sys::VIR_DOMAIN_AFFECT_LIVE) }).map(drop)
}

pub fn abort_job(domain: &Domain) -> Result<(), Fault> {
    // SAFETY: the domain is alive for the call, and no memory is passed.
    checked(unsafe { sys::virDomainAbortJob(domain.as_ptr()) }).map(drop)
}

fn set_guest_agent_patience(domain: &Domain, seconds: i32) -> Result<(), Fault> {
    // SAFETY: the domain is alive for the call, and no memory is passed.
    checked(unsafe { sys::virDomainAgentSetResponseTimeout(domain.as_ptr(), seconds, 0) }).map(drop)
}

pub fn freeze_file_systems(domain: &Domain, patience_seconds: i32) -> Result<(), Fault> {
    set_guest_agent_patience(domain, patience_seconds)?;
    // SAFETY: the domain is alive for the call, and an empty list of mount points means all of them.
    let frozen = checked(unsafe { sys::virDomainFSFreeze(domain.as_ptr(), null_mut(), 0, 0) });
    frozen.and(set_guest_agent_patience(domain, sys::VIR_DOMAIN_AGENT_RESPONSE_TIMEOUT_BLOCK))
}

pub fn thaw_file_systems(domain: &Domain) -> Result<(), Fault> {
    // SAFETY: as for freezing.
    checked(unsafe { sys::virDomainFSThaw(domain.as_ptr(), null_mut(), 0, 0) }).map(drop)
}
