// Sums, extremes and scans over a block of any size and shape.
//
// Whole warps of an NVIDIA GPU use shuffles. Any other block passes its values through the slots of
// the scratch array in rounds. For a sum or an extreme, each sub-group first joins its own. A scan
// uses no sub-group, since OpenCL leaves open which threads one has.

#ifdef GPU_PTX
#define GPU_SLOTS 32u
#else
#define GPU_SLOTS 256u
#endif
#define BLOCK_SCRATCH(name) SHARED u64 name[GPU_SLOTS]

DEVICE u32 gpu_thread(void) { return ((u32)local_id(2) * (u32)block_size(1) + (u32)local_id(1)) * (u32)block_size(0) + (u32)local_id(0); }
DEVICE u32 gpu_threads(void) { return (u32)block_size(0) * (u32)block_size(1) * (u32)block_size(2); }

#ifdef GPU_PTX
#define GPU_SHUFFLE(name, instruction) \
    DEVICE u32 name##_32(u32 bits, u32 apart) { \
        GPU_PTX volatile(instruction : "+r"(bits) : "r"(apart)); \
        return bits; \
    } \
    DEVICE u64 name##_64(u64 bits, u32 apart) { return (u64)name##_32((u32)(bits >> 32), apart) << 32 | name##_32((u32)bits, apart); }
GPU_SHUFFLE(gpu_exchange, "shfl.sync.bfly.b32 %0, %0, %1, 31, -1;")
GPU_SHUFFLE(gpu_from_below, "shfl.sync.up.b32 %0, %0, %1, 0, -1;")
#define GPU_BITS_32 as_uint
#define GPU_BITS_64 as_ulong
#define GPU_SHUFFLED(how, as_T, bits, apart) as_T(how##_##bits(GPU_BITS_##bits(value), apart))
#define GPU_EACH_DISTANCE _Pragma("unroll") for (u32 apart = 1; apart < 32; apart *= 2)

#define GPU_REDUCE_BY_WARPS(as_T, bits, join, neutral) if (threads % 32 == 0) { \
    GPU_EACH_DISTANCE value = join(value, GPU_SHUFFLED(gpu_exchange, as_T, bits, apart)); \
    if (thread % 32 == 0) slots[thread / 32] = value; \
    sync_block(); \
    value = thread % 32 < threads / 32 ? slots[thread % 32] : neutral; \
    sync_block(); \
    GPU_EACH_DISTANCE value = join(value, GPU_SHUFFLED(gpu_exchange, as_T, bits, apart)); \
    return value; \
}
#define GPU_SCAN_BY_WARPS(T, as_T, bits) if (threads % 32 == 0) { \
    GPU_EACH_DISTANCE { \
        T below = GPU_SHUFFLED(gpu_from_below, as_T, bits, apart); \
        if (thread % 32 >= apart) value += below; \
    } \
    if (thread % 32 == 31) slots[thread / 32] = value; \
    T in_warp = GPU_SHUFFLED(gpu_from_below, as_T, bits, 1); \
    sync_block(); \
    value = thread % 32 < thread / 32 ? slots[thread % 32] : 0; \
    sync_block(); \
    GPU_EACH_DISTANCE value += GPU_SHUFFLED(gpu_exchange, as_T, bits, apart); \
    return thread % 32 ? value + in_warp : value; \
}
#else
#define GPU_REDUCE_BY_WARPS(as_T, bits, join, neutral)
#define GPU_SCAN_BY_WARPS(T, as_T, bits)
#endif

// Oclgrind, a device of OpenCL 1.2, defines the macros of extensions that it lacks.
#if __OPENCL_VERSION__ >= 200 && !defined(GPU_NO_SUB_GROUPS) && (defined(__opencl_c_subgroups) || defined(cl_intel_subgroups) \
    || defined(cl_khr_subgroups) && __OPENCL_C_VERSION__ >= 200)
#define GPU_JOIN_GROUP(reduce) \
    value = reduce(value); \
    u32 group = get_sub_group_id(), groups = get_num_sub_groups(); \
    bool leads = get_sub_group_local_id() == 0;
#else
#define GPU_JOIN_GROUP(reduce) u32 group = thread, groups = threads; bool leads = true;
#endif

// Every thread joins the last 16 slots for itself. PoCL 3.1 can lose that step if one thread does it for all.
#define GPU_REDUCE(name, T, as_T, bits, join, neutral, reduce) GPU_FUNCTION T name(LOCAL u64* scratch, T value) { \
    LOCAL T* slots = (LOCAL T*)scratch; \
    u32 thread = gpu_thread(), threads = gpu_threads(); \
    GPU_REDUCE_BY_WARPS(as_T, bits, join, neutral) \
    GPU_JOIN_GROUP(reduce) \
    if (leads && group < GPU_SLOTS) slots[group] = value; \
    sync_block(); \
    for (u32 first = GPU_SLOTS; first < groups; first += GPU_SLOTS) { \
        if (leads && group - first < GPU_SLOTS) slots[group - first] = join(slots[group - first], value); \
        sync_block(); \
    } \
    u32 used = min(groups, GPU_SLOTS); \
    if (thread < 16) for (u32 i = thread + 16; i < used; i += 16) slots[thread] = join(slots[thread], slots[i]); \
    sync_block(); \
    value = slots[0]; \
    for (u32 i = 1; i < min(used, 16u); i++) value = join(value, slots[i]); \
    sync_block(); \
    return value; \
}

#define GPU_SCANS(T, as_T, bits) \
    GPU_FUNCTION T block_exclusive_sum(LOCAL u64* scratch, T value) { \
        LOCAL T* slots = (LOCAL T*)scratch; \
        u32 thread = gpu_thread(), threads = gpu_threads(); \
        GPU_SCAN_BY_WARPS(T, as_T, bits) \
        T total = 0; \
        for (u32 first = 0; first < threads; first += GPU_SLOTS) { \
            if (thread - first < GPU_SLOTS) slots[thread - first] = value; \
            sync_block(); \
            if (thread == 0) for (u32 i = 0; i < min(threads - first, GPU_SLOTS); i++) { \
                T next = total + slots[i]; \
                slots[i] = total; \
                total = next; \
            } \
            sync_block(); \
            if (thread - first < GPU_SLOTS) value = slots[thread - first]; \
            sync_block(); \
        } \
        return value; \
    } \
    GPU_FUNCTION T block_inclusive_sum(LOCAL u64* scratch, T value) { return block_exclusive_sum(scratch, value) + value; }

#define GPU_ADD(a, b) ((a) + (b))
#define GPU_BLOCK_FUNCTIONS(T, as_T, bits, least, greatest) \
    GPU_REDUCE(block_sum, T, as_T, bits, GPU_ADD, 0, sub_group_reduce_add) \
    GPU_REDUCE(block_min, T, as_T, bits, least, slots[0], sub_group_reduce_min) \
    GPU_REDUCE(block_max, T, as_T, bits, greatest, slots[0], sub_group_reduce_max) \
    GPU_SCANS(T, as_T, bits)
GPU_BLOCK_FUNCTIONS(i32, as_int, 32, min, max)
GPU_BLOCK_FUNCTIONS(u32, as_uint, 32, min, max)
GPU_BLOCK_FUNCTIONS(i64, as_long, 64, min, max)
GPU_BLOCK_FUNCTIONS(u64, as_ulong, 64, min, max)
GPU_BLOCK_FUNCTIONS(f32, as_float, 32, fmin, fmax)
#if defined(GPU_CUDA) || defined(cl_khr_fp64)
GPU_BLOCK_FUNCTIONS(f64, as_double, 64, fmin, fmax)
#endif
