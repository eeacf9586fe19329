// OpenCL C's images, on texture and surface objects. Keep the numbers and the layout in step with
// `Sampler::index`, `ChannelType`, `ImageKind` and `CudaImage::portable_parameter`.

enum gpu_sampler : unsigned {
    CLK_NORMALIZED_COORDS_FALSE = 0, CLK_NORMALIZED_COORDS_TRUE = 1,
    CLK_FILTER_NEAREST = 0, CLK_FILTER_LINEAR = 2,
    CLK_ADDRESS_NONE = 0, CLK_ADDRESS_CLAMP_TO_EDGE = 0, CLK_ADDRESS_CLAMP = 4,
    CLK_ADDRESS_REPEAT = 8, CLK_ADDRESS_MIRRORED_REPEAT = 12,
};
typedef gpu_sampler sampler_t;
static __host__ __device__ constexpr sampler_t operator|(sampler_t a, sampler_t b) { return (sampler_t)((u32)a | (u32)b); }

enum { GPU_1D, GPU_2D, GPU_3D, GPU_LAYERED_1D, GPU_LAYERED_2D };
enum { GPU_U8, GPU_U16, GPU_U32, GPU_I8, GPU_I16, GPU_I32, GPU_UNORM8, GPU_UNORM16, GPU_SNORM8, GPU_SNORM16, GPU_F16, GPU_F32 };

template <int gpu_KIND, bool gpu_WRITE> struct gpu_image {
    // The surface, or the texture of the first sampler.
    u64 handle;
    int extent[3];
    u16 channel_type, channels;
    u64 textures[16];
};

#define GPU_IMAGE_TYPES(write) \
    typedef gpu_image<GPU_1D, write> image1d_t; \
    typedef gpu_image<GPU_2D, write> image2d_t; \
    typedef gpu_image<GPU_3D, write> image3d_t; \
    typedef gpu_image<GPU_LAYERED_1D, write> image1d_array_t; \
    typedef gpu_image<GPU_LAYERED_2D, write> image2d_array_t;
GPU_IMAGE_TYPES(false)
namespace gpu_write_only { GPU_IMAGE_TYPES(true) }
#define read_only
#define write_only gpu_write_only::

#define GPU_IMAGE_QUERY(name, T) template <int gpu_KIND, bool gpu_WRITE> GPU_FUNCTION T name(const gpu_image<gpu_KIND, gpu_WRITE>& image)
GPU_IMAGE_QUERY(get_image_width, int) { return image.extent[0]; }
GPU_IMAGE_QUERY(get_image_height, int) { return image.extent[1]; }
GPU_IMAGE_QUERY(get_image_depth, int) { return image.extent[2]; }
GPU_IMAGE_QUERY(get_image_array_size, size_t) { return image.extent[gpu_KIND == GPU_LAYERED_1D ? 1 : 2]; }

// An index into the array would make the compiler copy the whole parameter to local memory.
template <int gpu_FIRST, int gpu_COUNT> struct gpu_texture_among {
    GPU_FUNCTION u64 of(const u64 (&textures)[16], sampler_t sampler) {
        u64 low = gpu_texture_among<gpu_FIRST, gpu_COUNT / 2>::of(textures, sampler);
        u64 high = gpu_texture_among<gpu_FIRST + gpu_COUNT / 2, gpu_COUNT / 2>::of(textures, sampler);
        return sampler & gpu_COUNT / 2 ? high : low;
    }
};
template <int gpu_FIRST> struct gpu_texture_among<gpu_FIRST, 1> {
    GPU_FUNCTION u64 of(const u64 (&textures)[16], sampler_t) { return textures[gpu_FIRST]; }
};

// `centre` is added to each coordinate but a layer's.
template <class gpu_V, int gpu_KIND, class gpu_At>
GPU_FUNCTION gpu_V gpu_read(const gpu_image<gpu_KIND, false>& image, sampler_t sampler, gpu_At at, float centre) {
    const int last = gpu_lanes<gpu_At>::count - 1, layer_axis = gpu_KIND == GPU_LAYERED_1D ? 1 : 2;
    float x = gpu_at(at, 0), y = gpu_at(at, min(1, last)), z = gpu_at(at, min(2, last));
    int layer = clamp(__float2int_rn(layer_axis == 1 ? y : z), 0, image.extent[layer_axis] - 1);
    if (centre != 0) x += centre, y += centre, z += centre;
    u64 texture = gpu_texture_among<0, 16>::of(image.textures, sampler);
    gpu_V value = gpu_KIND == GPU_1D ? tex1D<gpu_V>(texture, x)
        : gpu_KIND == GPU_2D ? tex2D<gpu_V>(texture, x, y)
        : gpu_KIND == GPU_3D ? tex3D<gpu_V>(texture, x, y, z)
        : gpu_KIND == GPU_LAYERED_1D ? tex1DLayered<gpu_V>(texture, x, layer)
        : tex2DLayered<gpu_V>(texture, x, y, layer);
    if (image.channels < 2) value.y = 0;
    if (image.channels < 4) value.z = 0, value.w = 1;
    return value;
}

// The bits of each channel, converted as OpenCL does.
GPU_FUNCTION uint4 gpu_channel_bits(u32 type, float4 value) {
    if (type == GPU_UNORM8 || type == GPU_UNORM16)
        return convert_uint4_rte(clamp(value, 0.0f, 1.0f) * (type == GPU_UNORM8 ? 255.0f : 65535.0f));
    if (type == GPU_SNORM8) return convert_uint4(convert_char4_sat_rte(value * 127.0f));
    if (type == GPU_SNORM16) return convert_uint4(convert_short4_sat_rte(value * 32767.0f));
    if (type == GPU_F16) GPU_EACH_LANE(uint4, float_to_half_bits(gpu_at(value, i)))
    return as_uint4(value);
}
GPU_FUNCTION uint4 gpu_channel_bits(u32 type, int4 value) {
    int highest = type == GPU_I8 ? 127 : type == GPU_I16 ? 32767 : 0x7fffffff;
    return as_uint4(clamp(value, ~highest, highest));
}
GPU_FUNCTION uint4 gpu_channel_bits(u32 type, uint4 value) { return min(value, type == GPU_U8 ? 255u : type == GPU_U16 ? 65535u : ~0u); }

template <int gpu_KIND, class gpu_T> GPU_FUNCTION void gpu_store(u64 surface, int x, int y, int z, gpu_T texel) {
    x *= (int)sizeof(texel);
    if (gpu_KIND == GPU_1D) surf1Dwrite(texel, surface, x, cudaBoundaryModeZero);
    if (gpu_KIND == GPU_2D) surf2Dwrite(texel, surface, x, y, cudaBoundaryModeZero);
    if (gpu_KIND == GPU_3D) surf3Dwrite(texel, surface, x, y, z, cudaBoundaryModeZero);
    if (gpu_KIND == GPU_LAYERED_1D) surf1DLayeredwrite(texel, surface, x, y, cudaBoundaryModeZero);
    if (gpu_KIND == GPU_LAYERED_2D) surf2DLayeredwrite(texel, surface, x, y, z, cudaBoundaryModeZero);
}

template <int gpu_KIND, class gpu_At, class gpu_V> GPU_FUNCTION void gpu_write(const gpu_image<gpu_KIND, true>& image, gpu_At at, gpu_V value) {
    const int axes = gpu_lanes<gpu_At>::count;
    int x = gpu_at(at, 0), y = axes > 1 ? gpu_at(at, min(1, axes - 1)) : 0, z = axes > 2 ? gpu_at(at, min(2, axes - 1)) : 0;
    if ((u32)x >= (u32)image.extent[0] || (u32)y >= (u32)image.extent[1] || (u32)z >= (u32)image.extent[2]) return;
    u32 type = image.channel_type;
    u32 channel_bytes = type == GPU_U8 || type == GPU_I8 || type == GPU_UNORM8 || type == GPU_SNORM8 ? 1
        : type == GPU_U32 || type == GPU_I32 || type == GPU_F32 ? 4 : 2;
    uint4 words = gpu_channel_bits(type, value);
    if (channel_bytes == 1) words.x = (words.x & 255) | (words.y & 255) << 8 | (words.z & 255) << 16 | words.w << 24;
    if (channel_bytes == 2) words = make_uint4((words.x & 65535) | words.y << 16, (words.z & 65535) | words.w << 16, 0, 0);
    switch (channel_bytes * image.channels) {
    case 1: return gpu_store<gpu_KIND>(image.handle, x, y, z, (u8)words.x);
    case 2: return gpu_store<gpu_KIND>(image.handle, x, y, z, (u16)words.x);
    case 4: return gpu_store<gpu_KIND>(image.handle, x, y, z, words.x);
    case 8: return gpu_store<gpu_KIND>(image.handle, x, y, z, make_uint2(words.x, words.y));
    default: return gpu_store<gpu_KIND>(image.handle, x, y, z, words);
    }
}

// Templates, so that the compiler spends nothing on those that a source doesn't call.
#define GPU_ACCESS(suffix, V, kind, N) \
    template <class = void> GPU_FUNCTION V read_image##suffix(const kind& image, int##N at) { return gpu_read<V>(image, CLK_ADDRESS_CLAMP_TO_EDGE, at, 0.5f); } \
    template <class = void> GPU_FUNCTION V read_image##suffix(const kind& image, sampler_t sampler, int##N at) { return gpu_read<V>(image, sampler, at, 0.5f); } \
    template <class = void> GPU_FUNCTION V read_image##suffix(const kind& image, sampler_t sampler, float##N at) { return gpu_read<V>(image, sampler, at, 0); } \
    template <class = void> GPU_FUNCTION void write_image##suffix(const write_only kind& image, int##N at, V value) { gpu_write(image, at, value); }
#define GPU_ACCESSES(kind, N) GPU_ACCESS(f, float4, kind, N) GPU_ACCESS(i, int4, kind, N) GPU_ACCESS(ui, uint4, kind, N)
GPU_ACCESSES(image1d_t, ) GPU_ACCESSES(image2d_t, 2) GPU_ACCESSES(image3d_t, 4) GPU_ACCESSES(image1d_array_t, 2) GPU_ACCESSES(image2d_array_t, 4)
