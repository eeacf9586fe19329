// Vector types and their operators.
#define GPU_FUNCTION static __device__ __forceinline__

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
#ifdef __LP64__
typedef unsigned long ulong;
#else
typedef unsigned long long ulong;
#endif

// CUDA's own types of these names have another size or alignment than OpenCL's.
#define char3 gpu_char3
#define make_char3 make_gpu_char3
#define uchar3 gpu_uchar3
#define make_uchar3 make_gpu_uchar3
#define short3 gpu_short3
#define make_short3 make_gpu_short3
#define ushort3 gpu_ushort3
#define make_ushort3 make_gpu_ushort3
#define int3 gpu_int3
#define make_int3 make_gpu_int3
#define uint3 gpu_uint3
#define make_uint3 make_gpu_uint3
#define long3 gpu_long3
#define make_long3 make_gpu_long3
#define ulong3 gpu_ulong3
#define make_ulong3 make_gpu_ulong3
#define float3 gpu_float3
#define make_float3 make_gpu_float3
#define double3 gpu_double3
#define make_double3 make_gpu_double3
#define long2 gpu_long2
#define make_long2 make_gpu_long2
#define ulong2 gpu_ulong2
#define make_ulong2 make_gpu_ulong2
#define long4 gpu_long4
#define make_long4 make_gpu_long4
#define ulong4 gpu_ulong4
#define make_ulong4 make_gpu_ulong4
#define double4 gpu_double4
#define make_double4 make_gpu_double4
#define GPU_DEFINE2(V, T) struct alignas(2 * sizeof(T)) V##2 { T x, y; }; \
    GPU_FUNCTION V##2 make_gpu_##V##2(T x, T y) { return {x, y}; }
#define GPU_DEFINE3(V, T) struct alignas(4 * sizeof(T)) V##3 { T x, y, z; }; \
    GPU_FUNCTION V##3 make_gpu_##V##3(T x, T y, T z) { return {x, y, z}; }
#define GPU_DEFINE4(V, T) struct alignas(4 * sizeof(T)) V##4 { T x, y, z, w; }; \
    GPU_FUNCTION V##4 make_gpu_##V##4(T x, T y, T z, T w) { return {x, y, z, w}; }

// Each calls `apply` with OpenCL's name for a type, and the type.
#define GPU_INTEGERS(apply) apply(char, i8) apply(uchar, u8) apply(short, i16) apply(ushort, u16) \
    apply(int, i32) apply(uint, u32) apply(long, i64) apply(ulong, u64)
#define GPU_FLOATS(apply) apply(float, f32) apply(double, f64)

GPU_INTEGERS(GPU_DEFINE3) GPU_FLOATS(GPU_DEFINE3)
GPU_DEFINE2(long, i64) GPU_DEFINE2(ulong, u64)
GPU_DEFINE4(long, i64) GPU_DEFINE4(ulong, u64) GPU_DEFINE4(double, f64)

// A scalar counts as one lane, and has no member `vector`.
template <class> struct gpu_lanes {};
#define GPU_SCALAR(T) template <> struct gpu_lanes<T> { typedef T lane; enum { count = 1 }; };
#define GPU_VECTOR(V, T, N) template <> struct gpu_lanes<V> { typedef T lane; typedef V vector; enum { count = N }; };
#define GPU_FAMILY(V, T) GPU_SCALAR(T) GPU_VECTOR(V##2, T, 2) GPU_VECTOR(V##3, T, 3) GPU_VECTOR(V##4, T, 4)
GPU_INTEGERS(GPU_FAMILY) GPU_FLOATS(GPU_FAMILY) GPU_SCALAR(char) GPU_SCALAR(long) GPU_SCALAR(unsigned long)

template <class gpu_V> using gpu_lane = typename gpu_lanes<gpu_V>::lane;
template <class gpu_V> using gpu_vector = typename gpu_lanes<gpu_V>::vector;

template <class gpu_T> struct gpu_integer {
    enum : int { bits = 8 * sizeof(gpu_T), is_signed = (gpu_T)-1 < (gpu_T)1 };
    enum : u64 { mask = ~0ull >> (64 - bits), highest = mask >> is_signed };
    enum : i64 { lowest = is_signed != 0 ? (i64)~highest : 0 };
};

// A scalar is the same in every lane.
template <class gpu_V> GPU_FUNCTION gpu_lane<gpu_V>& gpu_at(gpu_V& value, int lane) {
    return ((gpu_lane<gpu_V>*)&value)[gpu_lanes<gpu_V>::count == 1 ? 0 : lane];
}

// The body of a function whose result has `expression` in each lane `i`.
#define GPU_EACH_LANE(V, expression) { \
    V result; \
    _Pragma("unroll") for (int i = 0; i < gpu_lanes<V>::count; i++) gpu_at(result, i) = (gpu_lane<V>)(expression); \
    return result; \
}

// `right` is applied to each lane of the right operand.
#define GPU_OPERATOR(op, right) \
    template <class gpu_V> GPU_FUNCTION gpu_vector<gpu_V> operator op(gpu_V a, gpu_V b) GPU_EACH_LANE(gpu_V, gpu_at(a, i) op right(gpu_at(b, i))) \
    template <class gpu_V> GPU_FUNCTION gpu_vector<gpu_V> operator op(gpu_V a, gpu_lane<gpu_V> b) GPU_EACH_LANE(gpu_V, gpu_at(a, i) op right(b)) \
    template <class gpu_V> GPU_FUNCTION gpu_vector<gpu_V> operator op(gpu_lane<gpu_V> a, gpu_V b) GPU_EACH_LANE(gpu_V, a op right(gpu_at(b, i))) \
    template <class gpu_V, class gpu_B> GPU_FUNCTION gpu_vector<gpu_V>& operator op##=(gpu_V& a, gpu_B b) { return a = a op b; }
#define GPU_SHIFT_COUNT(count) (count & (8 * sizeof(count) - 1))
GPU_OPERATOR(+, ) GPU_OPERATOR(-, ) GPU_OPERATOR(*, ) GPU_OPERATOR(/, ) GPU_OPERATOR(%, )
GPU_OPERATOR(&, ) GPU_OPERATOR(|, ) GPU_OPERATOR(^, )
GPU_OPERATOR(<<, GPU_SHIFT_COUNT) GPU_OPERATOR(>>, GPU_SHIFT_COUNT)
template <class gpu_V> GPU_FUNCTION gpu_vector<gpu_V> operator-(gpu_V a) GPU_EACH_LANE(gpu_V, -gpu_at(a, i))
template <class gpu_V> GPU_FUNCTION gpu_vector<gpu_V> operator~(gpu_V a) GPU_EACH_LANE(gpu_V, ~gpu_at(a, i))

#define GPU_LOAD_AND_STORE(V, T, N) \
    GPU_FUNCTION V vload##N(size_t offset, const T* from) GPU_EACH_LANE(V, from[offset * N + i]) \
    GPU_FUNCTION void vstore##N(V value, size_t offset, T* to) { \
        _Pragma("unroll") for (int i = 0; i < N; i++) to[offset * N + i] = gpu_at(value, i); \
    }
#define GPU_LOADS_AND_STORES(V, T) GPU_LOAD_AND_STORE(V##2, T, 2) GPU_LOAD_AND_STORE(V##3, T, 3) GPU_LOAD_AND_STORE(V##4, T, 4)
GPU_INTEGERS(GPU_LOADS_AND_STORES) GPU_FLOATS(GPU_LOADS_AND_STORES)
