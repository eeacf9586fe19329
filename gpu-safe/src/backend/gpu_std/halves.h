// Floats of 16 bits, as storage. None of this needs a device that computes with them.

#ifdef GPU_CUDA
#define GPU_PTX asm
#elif defined(__NV_CL_C_VERSION)
#define GPU_PTX __asm__
#endif

#ifdef GPU_PTX
GPU_FUNCTION float half_bits_to_float(u16 bits) {
    float value;
    GPU_PTX("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
GPU_FUNCTION u16 float_to_half_bits(float value) {
    u16 bits;
    GPU_PTX("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#else
GPU_FUNCTION float half_bits_to_float(u16 bits) { return vload_half(0, (const __private half*)&bits); }
GPU_FUNCTION u16 float_to_half_bits(float value) {
    u16 bits;
    vstore_half_rte(value, 0, (__private half*)&bits);
    return bits;
}
#endif

GPU_FUNCTION float bf16_bits_to_float(u16 bits) { return as_float((u32)bits << 16); }
// Rounds to the nearest, and a tie to even.
GPU_FUNCTION u16 float_to_bf16_bits(float value) {
    u32 bits = as_uint(value);
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

typedef struct gpu_bf16 { u16 bits; } bf16;

// A pointer to a struct is not cast, because rusticl 22 then ignores its index.
#define GPU_BITS_bf16(space, start, offset) start[offset].bits
#define GPU_BITS_half(space, start, offset) ((space u16*)start)[offset]

#define GPU_NARROW_LOADS(T, space) \
    GPU_FUNCTION float vload_##T(size_t offset, const space T* from) { return T##_bits_to_float(GPU_BITS_##T(const space, from, offset)); } \
    GPU_FUNCTION float2 GPU_NAME(vload_, T, 2)(size_t offset, const space T* from) { \
        return make_float2(vload_##T(2 * offset, from), vload_##T(2 * offset + 1, from)); \
    } \
    GPU_FUNCTION float4 GPU_NAME(vload_, T, 4)(size_t offset, const space T* from) { \
        return make_float4(vload_##T(4 * offset, from), vload_##T(4 * offset + 1, from), \
                           vload_##T(4 * offset + 2, from), vload_##T(4 * offset + 3, from)); \
    }
#define GPU_NARROW_STORES(T, space) \
    GPU_FUNCTION void vstore_##T(float value, size_t offset, space T* to) { GPU_BITS_##T(space, to, offset) = float_to_##T##_bits(value); } \
    GPU_FUNCTION void GPU_NAME(vstore_, T, 2)(float2 value, size_t offset, space T* to) { \
        vstore_##T(value.x, 2 * offset, to), vstore_##T(value.y, 2 * offset + 1, to); \
    } \
    GPU_FUNCTION void GPU_NAME(vstore_, T, 4)(float4 value, size_t offset, space T* to) { \
        vstore_##T(value.x, 4 * offset, to), vstore_##T(value.y, 4 * offset + 1, to); \
        vstore_##T(value.z, 4 * offset + 2, to), vstore_##T(value.w, 4 * offset + 3, to); \
    }
#define GPU_NARROW(T, space) GPU_NARROW_LOADS(T, space) GPU_NARROW_STORES(T, space)
#define GPU_NAME(prefix, T, lanes) GPU_NAME_##T(prefix, lanes)
#define GPU_NAME_half(prefix, lanes) prefix##half##lanes
#define GPU_NAME_bf16(prefix, lanes) prefix##bf16x##lanes

#ifdef GPU_CUDA
// The toolkit's own `half` serves too, if its header has been included before this one.
#ifndef __CUDA_FP16_H__
typedef struct gpu_half { u16 bits; } half;
#endif
GPU_NARROW(half, ) GPU_NARROW(bf16, )
#else
GPU_NARROW(bf16, __global) GPU_NARROW(bf16, __local) GPU_NARROW(bf16, __private)
#endif
