//! The calls that the `virt` crate does not wrap, or wraps with something lost.
#![allow(unsafe_code)]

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
