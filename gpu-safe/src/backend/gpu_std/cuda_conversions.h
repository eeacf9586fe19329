// `as_T` and `convert_T`.

template <class gpu_To, class gpu_From> GPU_FUNCTION gpu_To gpu_as(gpu_From value) {
    static_assert(sizeof(gpu_To) == sizeof(gpu_From), "as_T takes a value of the size of T");
    union { gpu_From from; gpu_To to; } both = {value};
    return both.to;
}

// A NaN becomes zero.
template <class gpu_To, class gpu_From, class gpu_I = gpu_integer<gpu_To>> GPU_FUNCTION gpu_To gpu_saturate(gpu_From value) {
    const bool is_float = (gpu_From)0.5 != 0;
    if (value > 0) return (is_float ? value >= (gpu_From)gpu_I::highest : (u64)value > gpu_I::highest) ? (gpu_To)gpu_I::highest : (gpu_To)value;
    if (value != value) return 0;
    return (is_float ? value <= (gpu_From)gpu_I::lowest : (i64)value < gpu_I::lowest) ? (gpu_To)gpu_I::lowest : (gpu_To)value;
}

// Rounding leaves an integer as it is.
#define GPU_ROUNDING(name, function) \
    template <class gpu_T> GPU_FUNCTION gpu_T name(gpu_T value) { return value; } \
    GPU_FUNCTION float name(float value) { return function##f(value); } \
    GPU_FUNCTION double name(double value) { return function(value); }
GPU_ROUNDING(gpu_rte, rint) GPU_ROUNDING(gpu_rtp, ceil) GPU_ROUNDING(gpu_rtn, floor)

#define GPU_CONVERT(name, V, fit, round) template <class gpu_From> GPU_FUNCTION V name(gpu_From value) { \
    static_assert(gpu_lanes<gpu_From>::count == gpu_lanes<V>::count, "a conversion keeps the number of lanes"); \
    GPU_EACH_LANE(V, fit(round(gpu_at(value, i)))) \
}
#define GPU_CONVERT_ROUNDING(name, V, fit) GPU_CONVERT(name, V, fit, ) GPU_CONVERT(name##_rtz, V, fit, ) \
    GPU_CONVERT(name##_rte, V, fit, gpu_rte) GPU_CONVERT(name##_rtp, V, fit, gpu_rtp) GPU_CONVERT(name##_rtn, V, fit, gpu_rtn)
#define GPU_TO_INTEGER(name, V) GPU_CONVERT_ROUNDING(name, V, ) GPU_CONVERT_ROUNDING(name##_sat, V, gpu_saturate<gpu_lane<V>>)
#define GPU_TO_FLOAT(name, V) GPU_CONVERT(name, V, , )
#define GPU_AS(name, V) template <class gpu_From> GPU_FUNCTION V name(gpu_From value) { return gpu_as<V>(value); }

// A name that a macro pastes together may have our own name of a type in it.
#define GPU_WIDTHS(define, prefix, V, T) \
    define(prefix##V, T) define(prefix##V##2, V##2) define(prefix##V##3, V##3) define(prefix##V##4, V##4) \
    define(prefix##gpu_##V##3, V##3)
#define GPU_INTEGER_CONVERSIONS(V, T) GPU_WIDTHS(GPU_AS, as_, V, T) GPU_WIDTHS(GPU_TO_INTEGER, convert_, V, T)
#define GPU_FLOAT_CONVERSIONS(V, T) GPU_WIDTHS(GPU_AS, as_, V, T) GPU_WIDTHS(GPU_TO_FLOAT, convert_, V, T)
GPU_INTEGERS(GPU_INTEGER_CONVERSIONS) GPU_FLOATS(GPU_FLOAT_CONVERSIONS)
#define GPU_OWN_NAME(convert, V) GPU_AS(as_##V, V) convert(convert_##V, V)
GPU_OWN_NAME(GPU_TO_INTEGER, gpu_long2) GPU_OWN_NAME(GPU_TO_INTEGER, gpu_ulong2)
GPU_OWN_NAME(GPU_TO_INTEGER, gpu_long4) GPU_OWN_NAME(GPU_TO_INTEGER, gpu_ulong4) GPU_OWN_NAME(GPU_TO_FLOAT, gpu_double4)
