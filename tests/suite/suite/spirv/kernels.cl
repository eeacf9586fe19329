// The source of kernels.spv:
//   clang -c -O2 -target spir64 -cl-std=CL1.2 -emit-llvm kernels.cl -o kernels.bc
//   llvm-spirv --spirv-max-version=1.1 kernels.bc -o kernels.spv
int __attribute__((overloadable)) __spirv_SpecConstant(int id, int initial);
float __attribute__((overloadable)) __spirv_SpecConstant(int id, float initial);

typedef struct { uchar tag; float value; } Tagged;

kernel void scale(global int* y, ulong y_len, global const int* x, ulong x_len) {
    size_t i = get_global_id(0);
    if (i < y_len && i < x_len) y[i] = x[i] * __spirv_SpecConstant(1, 2) + (int)__spirv_SpecConstant(7, 0.0f);
}

kernel void others(global float* out, local float* scratch, Tagged tagged, float4 vector) {
    scratch[get_local_id(0)] = tagged.value + vector.w;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = scratch[0] + get_global_size(0);
}

kernel void pick(global float* out, read_only image2d_t image, sampler_t sampler) {
    out[0] = read_imagef(image, sampler, (float2)(1.5f, 0.5f)).x;
}
