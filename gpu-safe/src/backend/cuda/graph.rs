//! CUDA graphs, built node by node. Only other libraries' calls are [captured](super::capture).
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::Arc;

use gpu_sys::cuda::{
    CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, CUDA_KERNEL_NODE_PARAMS_v1, CUDA_MEMCPY3D_v2,
    CUDA_MEMSET_NODE_PARAMS, CUgraphDependencyType, CUgraphEdgeData, CUgraphNode,
};

use super::capture::OwnedGraph;
use super::launch::{attributes, with_parameters};
use super::transfer::{address, describe_rect, fill_value};
use super::{CudaContext, CudaEntry};
use crate::backend::{
    EventKind, Executable, Geometry, Graphs, Node, Step, StreamHandle, Streams, Strided, Transfer,
};
use crate::error::{Result, error, log_failure};

const CAPTURE_ATTEMPTS: usize = 3;

struct CudaGraph {
    /// Updates name its nodes, so it lives as long as the executable.
    graph: OwnedGraph,
    /// The `CUgraphExec`, or zero while it is being built.
    executable: usize,
    nodes: Vec<usize>,
}

/// A step as the driver takes it, for adding a node and for updating one.
enum Description<'a> {
    Kernel(&'a CUDA_KERNEL_NODE_PARAMS_v1),
    Fill(CUDA_MEMSET_NODE_PARAMS),
    Copy(CUDA_MEMCPY3D_v2),
    Child(&'a OwnedGraph),
}

fn as_cuda<T: Any>(value: &dyn Any) -> Result<&T> {
    value
        .downcast_ref()
        .ok_or_else(|| error!(WrongContext, "this work is not of a CUDA context"))
}

fn describe_launch(
    entry: &CudaEntry,
    geometry: &Geometry,
    parameters: *mut *mut c_void,
) -> CUDA_KERNEL_NODE_PARAMS_v1 {
    let [gx, gy, gz] = geometry.blocks.map(|n| n as c_uint);
    let [bx, by, bz] = geometry.block.map(|n| n as c_uint);
    CUDA_KERNEL_NODE_PARAMS_v1 {
        func: entry.handle(),
        gridDimX: gx,
        gridDimY: gy,
        gridDimZ: gz,
        blockDimX: bx,
        blockDimY: by,
        blockDimZ: bz,
        sharedMemBytes: geometry.shared_bytes as c_uint,
        kernelParams: parameters,
        extra: ptr::null_mut(),
    }
}

fn describe_transfer(transfer: &Transfer) -> Description<'static> {
    match *transfer {
        Transfer::Fill {
            dst,
            ref pattern,
            bytes,
        } => Description::Fill(CUDA_MEMSET_NODE_PARAMS {
            dst: address(dst),
            pitch: 0,
            value: fill_value(pattern),
            elementSize: pattern.bytes().len() as c_uint,
            width: bytes / pattern.bytes().len(),
            height: 1,
        }),
        Transfer::Copy { dst, src, bytes } => {
            let row = |start| Strided {
                start,
                row: bytes,
                plane: bytes,
                in_image: None,
            };
            Description::Copy(describe_rect(row(dst), row(src), [bytes, 1, 1]))
        }
        Transfer::Rect { dst, src, extent } => Description::Copy(describe_rect(dst, src, extent)),
    }
}

/// # Safety
/// `after` holds nodes of `graph`, and the description's pointers are valid.
unsafe fn add_node(
    graph: &OwnedGraph,
    description: Description<'_>,
    after: &[CUgraphNode],
) -> Result<CUgraphNode> {
    let (list, count) = (
        after.first().map_or(ptr::null(), |_| after.as_ptr()),
        after.len(),
    );
    let (context, graph, mut node) = (&graph.context, graph.handle(), ptr::null_mut());
    // SAFETY: the graph and its nodes are alive, and the driver copies each description.
    context.call(|cu| unsafe {
        let node = &raw mut node;
        match description {
            Description::Kernel(launch) => {
                cu.cuGraphAddKernelNode(node, graph, list, count, launch)
            }
            Description::Fill(fill) => {
                cu.cuGraphAddMemsetNode(node, graph, list, count, &fill, context.handle())
            }
            Description::Copy(copy) => {
                cu.cuGraphAddMemcpyNode(node, graph, list, count, &copy, context.handle())
            }
            Description::Child(child) => {
                cu.cuGraphAddChildGraphNode(node, graph, list, count, child.handle())
            }
        }
    })?;
    Ok(node)
}

impl CudaGraph {
    fn context(&self) -> &Arc<CudaContext> {
        &self.graph.context
    }

    /// Calls `then` with the description of `step`, which is valid during that call.
    fn describe(
        &self,
        step: &Step<'_>,
        then: impl FnOnce(Description<'_>) -> Result<()>,
    ) -> Result<()> {
        match step {
            Step::Launch {
                entry,
                geometry,
                arguments,
            } => {
                let entry: &CudaEntry = as_cuda(*entry)?;
                if geometry.shared_bytes != 0 || geometry.cluster.is_some() {
                    self.context().call(|cu| entry.raise_limits(cu, geometry))?;
                }
                with_parameters(arguments, |parameters| {
                    then(Description::Kernel(&describe_launch(
                        entry, geometry, parameters,
                    )))
                })
            }
            // The driver patches a rectangle's node only as part of a child graph.
            Step::Transfer(transfer @ Transfer::Rect { .. })
                if self.context().cu.raw().cuGraphAddChildGraphNode.is_some() =>
            {
                let child = OwnedGraph::empty(self.context().clone())?;
                // SAFETY: the copy is only described, and the list of predecessors is empty.
                unsafe { add_node(&child, describe_transfer(transfer), &[])? };
                then(Description::Child(&child))
            }
            Step::Transfer(transfer) => then(describe_transfer(transfer)),
            Step::Library(enqueue) => {
                // Another library's wait for the whole device, on any thread, breaks a capture.
                let capture = || self.context().capture(enqueue);
                let captured = (1..CAPTURE_ATTEMPTS)
                    .fold(capture(), |captured, _| captured.or_else(|_| capture()));
                then(Description::Child(&captured?.1))
            }
            Step::Captured(captured) => then(Description::Child(as_cuda(*captured)?)),
        }
    }

    /// # Safety
    /// As for [`Graphs::instantiate`], and the nodes before `at` have been added.
    unsafe fn add(&mut self, all: &[Node<'_>], at: usize) -> Result<()> {
        let Node { step, predecessors } = &all[at];
        let (context, graph) = (self.context(), self.graph.handle());
        let after: Vec<_> = predecessors
            .iter()
            .map(|other| self.nodes[*other] as CUgraphNode)
            .collect();
        let geometry = |at: usize| match all[at].step {
            Step::Launch { geometry, .. } => Some(geometry),
            _ => None,
        };
        let starts_early = geometry(at).is_some_and(|geometry| geometry.dependent)
            && matches!(predecessors, [only] if geometry(*only).is_some_and(|before| !before.cooperative))
            && context.cu.raw().cuGraphAddDependencies_v2.is_some();
        let mut node = ptr::null_mut();
        self.describe(step, |description| {
            let after = if starts_early { &[] } else { &after[..] };
            // SAFETY: the predecessors are nodes of this graph.
            unsafe { add_node(&self.graph, description, after) }.map(|added| node = added)
        })?;
        for attribute in geometry(at).into_iter().flat_map(attributes) {
            // SAFETY: the node is a launch, and the driver copies the value.
            context.call(|cu| unsafe {
                cu.cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value)
            })?;
        }
        if starts_early {
            let edge = CUgraphEdgeData {
                from_port: CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                type_: CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.0 as _,
                ..Default::default()
            };
            // SAFETY: both nodes are launches in this graph, and the second kernel waits for the
            // first by itself.
            context.call(|cu| unsafe {
                cu.cuGraphAddDependencies_v2(graph, after.as_ptr(), &node, &edge, 1)
            })?;
        }
        self.nodes.push(node as usize);
        Ok(())
    }

    /// Makes `stream` wait for the work so far on `other`.
    ///
    /// # Safety
    /// Both streams are alive.
    unsafe fn order_after(&self, stream: StreamHandle, other: StreamHandle) -> Result<()> {
        // SAFETY: the event is ours until it is released, and the wait has taken its state by then.
        unsafe {
            let event = self.context().record(other, EventKind::Order)?;
            let waited = self.context().enqueue_wait(stream, event);
            log_failure(
                "release an event",
                self.context().release_event(event, EventKind::Order),
            );
            waited
        }
    }
}

impl Graphs for CudaContext {
    fn has_graphs(&self) -> bool {
        true
    }

    unsafe fn instantiate(self: Arc<Self>, nodes: &[Node<'_>]) -> Result<Box<dyn Executable>> {
        let mut built = CudaGraph {
            graph: OwnedGraph::empty(self)?,
            executable: 0,
            nodes: Vec::with_capacity(nodes.len()),
        };
        // SAFETY: the caller vouches for the nodes.
        (0..nodes.len()).try_for_each(|at| unsafe { built.add(nodes, at) })?;
        let (graph, mut executable) = (built.graph.handle(), ptr::null_mut());
        built
            .context()
            // SAFETY: `built` owns the graph, and the pointer is to a local.
            .call(|cu| unsafe { cu.cuGraphInstantiateWithFlags(&mut executable, graph, 0) })?;
        built.executable = executable as usize;
        Ok(Box::new(built))
    }
}

impl Executable for CudaGraph {
    fn handle(&self) -> usize {
        self.executable
    }

    unsafe fn launch(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: `self` owns the executable, and the caller keeps other threads from it.
        self.context()
            .call(|cu| unsafe { cu.cuGraphLaunch(self.executable as _, stream.0 as _) })
    }

    unsafe fn launch_beside(&self, stream: StreamHandle) -> Result<()> {
        let side = self.context().private_stream()?;
        // SAFETY: no other call can overlap on the new stream. The driver destroys that only after
        // its work, for which `stream` waits, or else the host.
        unsafe {
            self.order_after(side.handle(), stream)?;
            self.launch(side.handle())?;
            self.order_after(stream, side.handle())
                .inspect_err(|_| log_failure("wait for a graph", side.synchronize()))
        }
    }

    unsafe fn update(&self, index: usize, step: &Step<'_>) -> Result<()> {
        let (executable, node) = (self.executable as _, self.nodes[index] as _);
        let context = self.context();
        self.describe(step, |description| {
            // SAFETY: the node is of the description's kind, and the driver copies that.
            context.call(|cu| unsafe {
                match description {
                    Description::Kernel(launch) => {
                        cu.cuGraphExecKernelNodeSetParams(executable, node, launch)
                    }
                    Description::Fill(fill) => {
                        cu.cuGraphExecMemsetNodeSetParams(executable, node, &fill, context.handle())
                    }
                    Description::Copy(copy) => {
                        cu.cuGraphExecMemcpyNodeSetParams(executable, node, &copy, context.handle())
                    }
                    Description::Child(child) => {
                        cu.cuGraphExecChildGraphNodeSetParams(executable, node, child.handle())
                    }
                }
            })
        })
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        if self.executable != 0 {
            // SAFETY: `self` owns the executable.
            let destroyed = (self.context())
                .release(|cu| unsafe { cu.cuGraphExecDestroy(self.executable as _) });
            log_failure("destroy a graph", destroyed);
        }
    }
}
