// The kernels of portable.gpu, in plain CUDA C++.

__device__ void add_scaled(float4& sum, float scale, float4 v) {
    sum.x += scale * v.x, sum.y += scale * v.y, sum.z += scale * v.z, sum.w += scale * v.w;
}

__global__ void product(float4* c, const float4* a, const float4* b, unsigned n) {
    __shared__ float4 a_tile[64][4], b_tile[16][16];
    unsigned x = threadIdx.x, y = threadIdx.y, thread = 16 * y + x, pitch = n / 4;
    unsigned row = 64 * blockIdx.y, column = 16 * blockIdx.x;
    float4 sums[4] = {};
    for (unsigned k = 0; k < n; k += 16) {
        a_tile[thread / 4][thread % 4] = a[(row + thread / 4) * pitch + k / 4 + thread % 4];
        b_tile[y][x] = b[(k + y) * pitch + column + x];
        __syncthreads();
        for (int j = 0; j < 4; j++)
            for (int i = 0; i < 4; i++) {
                float4 left = a_tile[4 * y + i][j];
                add_scaled(sums[i], left.x, b_tile[4 * j][x]);
                add_scaled(sums[i], left.y, b_tile[4 * j + 1][x]);
                add_scaled(sums[i], left.z, b_tile[4 * j + 2][x]);
                add_scaled(sums[i], left.w, b_tile[4 * j + 3][x]);
            }
        __syncthreads();
    }
    for (int i = 0; i < 4; i++) c[(row + 4 * y + i) * pitch + column + x] = sums[i];
}

// It knows that the block has eight warps, and has slots of its own for each call.
template <class Join> __device__ float reduce(float* slots, float value, Join join) {
    for (int apart = 16; apart; apart /= 2) value = join(value, __shfl_xor_sync(~0u, value, apart));
    if (threadIdx.x % 32 == 0) slots[threadIdx.x / 32] = value;
    __syncthreads();
    value = slots[threadIdx.x % 8];
    for (int apart = 4; apart; apart /= 2) value = join(value, __shfl_xor_sync(~0u, value, apart));
    return value;
}

__global__ void softmax(float4* y, const float4* x) {
    __shared__ float maxima[8], sums[8];
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float4 v = x[i];
    float top = reduce(maxima, fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)), [](float a, float b) { return fmaxf(a, b); });
    v = make_float4(expf(v.x - top), expf(v.y - top), expf(v.z - top), expf(v.w - top));
    float scale = 1 / reduce(sums, v.x + v.y + v.z + v.w, [](float a, float b) { return a + b; });
    y[i] = make_float4(v.x * scale, v.y * scale, v.z * scale, v.w * scale);
}

__global__ void histogram(unsigned* counts, const unsigned* words, unsigned len) {
    __shared__ unsigned own[256];
    own[threadIdx.x] = 0;
    __syncthreads();
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < len; i += gridDim.x * blockDim.x) {
        unsigned word = words[i];
        for (int shift = 0; shift < 32; shift += 8) atomicAdd(own + (word >> shift & 255), 1);
    }
    __syncthreads();
    atomicAdd(counts + threadIdx.x, own[threadIdx.x]);
}
