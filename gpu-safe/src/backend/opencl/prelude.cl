#define GPU_OPENCL 1
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
#define KERNEL __kernel
#if __OPENCL_C_VERSION__ >= 120
// On PoCL, all blocks share a `SHARED` array whose address is only ever given to one function, unless
// that function is inlined.
#define DEVICE static inline __attribute__((always_inline))
#else
#define DEVICE
#endif
#define GPU_EXTERN
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define RESTRICT restrict
#define LOCAL_ARRAY(T) __local T*
typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;
typedef float f32;
#define local_id(axis) ((u64)get_local_id(axis))
#define block_id(axis) ((u64)get_group_id(axis))
#define block_size(axis) ((u64)get_local_size(axis))
#define block_count(axis) ((u64)get_num_groups(axis))
#define global_id(axis) (block_id(axis) * block_size(axis) + local_id(axis) + (u64)get_global_offset(axis))
#define global_size(axis) (block_count(axis) * block_size(axis))
#define gpu_wait_for_previous() ((void)0)
#define gpu_launch_next() ((void)0)
#define sync_block() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
