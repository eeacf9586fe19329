//! Another library's work that a graph can record.

use gpu_sys::cuda::{CUdeviceptr, CUstream};

use crate::backend::cuda::address;
use crate::error::Result;
use crate::kernel::{accesses_of, place_of};
use crate::memory::ensure_disjoint;
use crate::{Loans, Stream};

impl Stream {
    /// As [`cuda_lend`](Self::cuda_lend), and `work` is given the stream to enqueue on, so that a
    /// [`Graph`](crate::Graph) can record it.
    ///
    /// On an ordinary stream, that is the stream's own handle. On a recording one, it is a new
    /// stream that is being captured, and what `work` enqueues becomes one command of the graph.
    /// The command keeps its place among the others.
    ///
    /// If the capture fails or `work` panics, nothing is recorded and the recording can go on. What
    /// `work` enqueued is recorded whatever it returns.
    ///
    /// # Errors
    ///
    /// As for [`cuda_lend`](Self::cuda_lend), except that a recording stream is not refused. There,
    /// [`Driver`](crate::ErrorKind::Driver) if `work` does what a capture forbids, such as waiting
    /// for the stream, and [`Unsupported`](crate::ErrorKind::Unsupported) if it allocates on it.
    ///
    /// # Safety
    ///
    /// `work` enqueues only on the stream that it is given, or on streams that it joins to that
    /// one, and does not use the stream after it returns. The enqueued work writes only the loans
    /// that are mutable. If it is recorded, it is sound each time the graph runs it, and all else
    /// that it uses, such as kernels, workspaces and host memory, lives until then.
    ///
    /// # Examples
    ///
    /// ```
    /// # let stream = gpu_safe::Context::global()?.stream()?;
    /// # if stream.context().device().api() != gpu_safe::Api::Cuda { return Ok(()) }
    /// let cu = gpu_safe::sys::cuda::Cuda::load()?;
    /// let (from, mut to) = (stream.upload(&[1u8, 2, 3])?, stream.zeros::<u8>(3)?);
    /// gpu_safe::Graph::new(stream.context()).run(&stream, |stream| {
    ///     // SAFETY: both have three bytes, and only the one that is lent mutably is written.
    ///     unsafe {
    ///         stream.cuda_enqueue((&mut to, &from), |raw, [to, from]| {
    ///             cu.cuMemcpyDtoDAsync_v2(to, from, 3, raw)
    ///         })
    ///     }
    /// })??;
    /// assert_eq!(stream.download(&to)?, [1, 2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "cuStreamBeginCapture")]
    #[allow(unsafe_code)]
    pub unsafe fn cuda_enqueue<const N: usize, R>(
        &self,
        memory: impl Loans<N>,
        work: impl FnOnce(CUstream, [CUdeviceptr; N]) -> R,
    ) -> Result<R> {
        let Some(recorder) = self.recorder() else {
            let stream = self.cuda_handle()?;
            return self.cuda_lend(memory, |addresses| work(stream, addresses));
        };
        let (cuda, accesses) = (self.context().shared_cuda()?, accesses_of(&memory));
        ensure_disjoint(accesses)?;
        for access in accesses {
            self.validate_access(access)?;
            access.span.memory().fix_address()?;
        }
        let addresses = accesses.map(place_of).map(address);
        let (value, captured) =
            cuda.capture(|stream| cuda.call(|_| Ok(work(stream.0 as CUstream, addresses))))?;
        recorder.captured(&accesses, Box::new(captured))?;
        Ok(value)
    }
}
