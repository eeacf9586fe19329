// OpenCL leaves undefined a write or an unsampled read outside an image, and a coordinate that is not
// finite. These functions take the place of its own, and test for those.
#if defined(__IMAGE_SUPPORT__) && __OPENCL_C_VERSION__ >= 120

#undef CLK_ADDRESS_NONE
#define CLK_ADDRESS_NONE CLK_ADDRESS_CLAMP_TO_EDGE

// The coordinates of the last texel.
#define GPU_LAST_image1d_t (get_image_width(image) - 1)
#define GPU_LAST_image2d_t (get_image_dim(image) - 1)
#define GPU_LAST_image3d_t ((int4)(get_image_width(image), get_image_height(image), get_image_depth(image), 1) - 1)
#define GPU_LAST_image1d_array_t ((int2)(get_image_width(image), (int)get_image_array_size(image)) - 1)
#define GPU_LAST_image2d_array_t ((int4)(get_image_width(image), get_image_height(image), (int)get_image_array_size(image), 1) - 1)
#define GPU_IS_INSIDE_(last) (at >= 0 && at <= last)
#define GPU_IS_INSIDE_2(last) all(at >= 0 && at <= last)
#define GPU_IS_INSIDE_4(last) all(at.xyz >= 0 && at.xyz <= last.xyz)

// Also a normalised coordinate within this limit gives a texel's number that fits in an `int`.
#define GPU_MAX_COORDINATE 65535.0f

#define GPU_WITH_LAYER_image1d_t(at) at
#define GPU_WITH_LAYER_image2d_t(at) at
#define GPU_WITH_LAYER_image3d_t(at) at
#if defined(GPU_SCALES_LAYERS) && defined(POCL_DEVICE_ADDRESS_BITS)
// PoCL multiplies a layer by the number of layers if the sampler is normalised. Its samplers are their flags.
GPU_FUNCTION float gpu_layer(float layer, float layers, sampler_t sampler) {
    return __builtin_astype(sampler, size_t) & CLK_NORMALIZED_COORDS_TRUE ? rint(layer) / layers : layer;
}
#define GPU_WITH_LAYER_image1d_array_t(at) (float2)(at.x, gpu_layer(at.y, get_image_array_size(image), sampler))
#define GPU_WITH_LAYER_image2d_array_t(at) (float4)(at.xy, gpu_layer(at.z, get_image_array_size(image), sampler), 0)
#else
#define GPU_WITH_LAYER_image1d_array_t(at) at
#define GPU_WITH_LAYER_image2d_array_t(at) at
#endif

// PoCL gives an alpha of zero for integers that have none.
#define GPU_TEXEL(V, texel) { \
    V value = texel; \
    if (get_image_channel_order(image) != CLK_RGBA) value.w = 1; \
    return value; \
}
#define GPU_READ(read, V, kind, N) \
    GPU_FUNCTION V gpu_##read(__read_only kind image, int##N at) GPU_TEXEL(V, read(image, clamp(at, (int##N)0, GPU_LAST_##kind))) \
    GPU_FUNCTION V gpu_##read(__read_only kind image, sampler_t sampler, int##N at) GPU_TEXEL(V, read(image, sampler, at)) \
    GPU_FUNCTION V gpu_##read(__read_only kind image, sampler_t sampler, float##N at) \
        GPU_TEXEL(V, read(image, sampler, GPU_WITH_LAYER_##kind(fmin(fmax(at, -GPU_MAX_COORDINATE), GPU_MAX_COORDINATE))))
#define GPU_WRITE(write, V, kind, N) GPU_FUNCTION void gpu_##write(__write_only kind image, int##N at, V value) { \
    if (GPU_IS_INSIDE_##N(GPU_LAST_##kind)) write(image, at, value); \
}
#define GPU_READS(kind, N) GPU_READ(read_imagef, float4, kind, N) GPU_READ(read_imagei, int4, kind, N) GPU_READ(read_imageui, uint4, kind, N)
#define GPU_WRITES(kind, N) GPU_WRITE(write_imagef, float4, kind, N) GPU_WRITE(write_imagei, int4, kind, N) GPU_WRITE(write_imageui, uint4, kind, N)

GPU_READS(image1d_t, ) GPU_READS(image2d_t, 2) GPU_READS(image3d_t, 4) GPU_READS(image1d_array_t, 2) GPU_READS(image2d_array_t, 4)
GPU_WRITES(image1d_t, ) GPU_WRITES(image2d_t, 2) GPU_WRITES(image1d_array_t, 2) GPU_WRITES(image2d_array_t, 4)
#ifdef cl_khr_3d_image_writes
#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
GPU_WRITES(image3d_t, 4)
#endif

#undef read_imagef
#define read_imagef gpu_read_imagef
#undef read_imagei
#define read_imagei gpu_read_imagei
#undef read_imageui
#define read_imageui gpu_read_imageui
#undef write_imagef
#define write_imagef gpu_write_imagef
#undef write_imagei
#define write_imagei gpu_write_imagei
#undef write_imageui
#define write_imageui gpu_write_imageui
#endif
