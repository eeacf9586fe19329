//! Streams that run on a share of the multiprocessors.

use std::fmt;
use std::sync::Arc;

use gpu_sys::cuda::CUgreenCtx;

use crate::backend::cuda::green_context::GreenContext;
use crate::error::Result;
use crate::{Context, Feature, Stream, StreamOptions};

/// A share of a device's multiprocessors, which CUDA calls a green context. It needs
/// [`Feature::Partitions`].
///
/// Kernels on its streams run only there, so a long kernel in one partition leaves another's
/// multiprocessors free. Those streams are of the same [`Context`]: they use its buffers and modules, and
/// are ordered against its other streams. Kernels on an ordinary stream still use the whole device.
///
/// A [`Graph`](crate::Graph) is enqueued on such a stream command by command. One that holds
/// [another library's work](Stream::cuda_enqueue) can't be, and runs on the whole device.
///
/// ```
/// use gpu_safe::{Feature, cuda::Partition};
/// # let context = gpu_safe::Context::global()?;
/// # if !context.device().supports(Feature::Partitions) { return Ok(()) }
///
/// let (small, large) = Partition::split(context, 8)?;
/// let (urgent, bulk) = (small.stream()?, large.stream()?);
/// let numbers = bulk.upload(&[1, 2, 3])?;
/// assert_eq!(urgent.get(&numbers, 2)?, 3);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[doc(alias = "CUgreenCtx", alias = "green context")]
#[derive(Clone)]
pub struct Partition {
    green: Arc<GreenContext>,
    context: Context,
}

impl Partition {
    /// Divides the device into at least so many multiprocessors, and the rest. The driver rounds the number
    /// up: to a multiple of 8 on compute capability 9.0. The results of two calls overlap; for more parts,
    /// [`subdivide`](Self::subdivide) the first. CUDA discourages splitting the rest.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Feature::Partitions`], or in a wrapped context
    /// that is not the primary one; [`InvalidInput`](crate::ErrorKind::InvalidInput) if either part would be
    /// empty.
    #[doc(alias = "cuGreenCtxCreate", alias = "cuDevSmResourceSplitByCount")]
    pub fn split(context: &Context, multiprocessors: usize) -> Result<(Self, Self)> {
        Self::split_from(context, None, multiprocessors)
    }

    /// As [`split`](Self::split), of this partition's multiprocessors.
    ///
    /// # Errors
    ///
    /// As for [`split`](Self::split).
    pub fn subdivide(&self, multiprocessors: usize) -> Result<(Self, Self)> {
        Self::split_from(&self.context, Some(&self.green), multiprocessors)
    }

    fn split_from(
        context: &Context,
        parent: Option<&Arc<GreenContext>>,
        count: usize,
    ) -> Result<(Self, Self)> {
        let cuda = context.cuda_with_feature(Feature::Partitions)?;
        let parts = GreenContext::split(&cuda, parent, count)?;
        Ok(parts
            .map(|green| Self {
                green: Arc::new(green),
                context: context.clone(),
            })
            .into())
    }

    /// How many multiprocessors it has.
    pub fn multiprocessors(&self) -> usize {
        self.green.multiprocessors
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// A new stream whose kernels run here. It keeps the partition alive.
    ///
    /// # Errors
    ///
    /// Only [those that any call can give](crate::ErrorKind#errors-that-any-call-can-give).
    #[doc(alias = "cuGreenCtxStreamCreate")]
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(StreamOptions::new())
    }

    /// As [`stream`](Self::stream), with a priority or with profiling.
    ///
    /// # Errors
    ///
    /// Only [those that any call can give](crate::ErrorKind#errors-that-any-call-can-give).
    pub fn stream_with(&self, options: StreamOptions) -> Result<Stream> {
        self.context.parts().health.check()?;
        let stream = self.green.create_stream(options.priority)?;
        Ok(self.context.stream_from_driver(stream, options))
    }

    /// The driver's handle.
    pub fn handle(&self) -> CUgreenCtx {
        self.green.handle()
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Partition({} multiprocessors of {})",
            self.multiprocessors(),
            self.context.device()
        )
    }
}
