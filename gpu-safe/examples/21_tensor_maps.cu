// Copies a matrix tile by tile through shared memory with the tensor memory accelerator, and doubles it
// on the way. It needs compute capability 9.0.

// As `CUtensorMap` in cuda.h, which a machine without the toolkit lacks.
struct alignas(64) TensorMap { unsigned long long opaque[16]; };

constexpr int TILE = 32;

extern "C" __global__ void double_tiles(const __grid_constant__ TensorMap dst, const __grid_constant__ TensorMap src) {
    __shared__ alignas(128) float tile[TILE][TILE];
    __shared__ unsigned long long barrier;
    const unsigned tile_at = __cvta_generic_to_shared(tile), barrier_at = __cvta_generic_to_shared(&barrier);
    const int x = blockIdx.x * TILE, y = blockIdx.y * TILE;
    const bool leads = threadIdx.x == 0 && threadIdx.y == 0;

    if (leads) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier_at) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier_at), "r"((int)sizeof tile) : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                     ::"r"(tile_at), "l"(&src), "r"(x), "r"(y), "r"(barrier_at) : "memory");
    }
    __syncthreads();
    for (unsigned has_arrived = 0; !has_arrived;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(has_arrived) : "r"(barrier_at) : "memory");

    tile[threadIdx.y][threadIdx.x] *= 2;

    // The accelerator must see what the threads have written.
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (leads) {
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                     ::"l"(&dst), "r"(x), "r"(y), "r"(tile_at) : "memory");
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
        asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    }
}
