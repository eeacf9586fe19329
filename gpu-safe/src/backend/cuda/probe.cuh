// Appended to a user's source for a second, front-end-only compilation. The lowered name of
// `__gpu_safe_probe<decltype(__gpu_safe::of(&kernel))>` spells one number for each parameter:
// log2(alignment) << 56 | size << 16 | scalar << 8 | passing, as `Parameter::code` has it.
struct __half;
struct __nv_bfloat16;
struct gpu_half;
struct gpu_bf16;
enum gpu_sampler : unsigned;
template <int, bool> struct gpu_image;
template <class> struct __gpu_safe_shared;

namespace __gpu_safe {
typedef unsigned long long _Code;
template <_Code... _C> struct list {};

template <class _T, class = void> struct size { static const _Code value = 0; };
template <class _T> struct size<_T, decltype(void(sizeof(_T)))> { static const _Code value = sizeof(_T); };
template <> struct size<void> { static const _Code value = 0; };

template <_Code _N> struct _Log2 { static const _Code value = 1 + _Log2<_N / 2>::value; };
template <> struct _Log2<1> { static const _Code value = 0; };
template <class _T, bool = (size<_T>::value != 0)> struct alignment : _Log2<1> {};
template <class _T> struct alignment<_T, true> : _Log2<__alignof__(_T)> {};

template <class _T> struct scalar { static const _Code value = 0; };
#define __GPU_SAFE_SCALAR(_T, _N) template <> struct scalar<_T> { static const _Code value = _N; };
#define __GPU_SAFE_FAMILY(_T, _V, _N) __GPU_SAFE_SCALAR(_T, _N) __GPU_SAFE_SCALAR(::_V##2, _N) \
    __GPU_SAFE_SCALAR(::_V##3, _N) __GPU_SAFE_SCALAR(::_V##4, _N)
__GPU_SAFE_FAMILY(signed char, char, 1)
__GPU_SAFE_FAMILY(unsigned char, uchar, 2)
__GPU_SAFE_FAMILY(short, short, 3)
__GPU_SAFE_FAMILY(unsigned short, ushort, 4)
__GPU_SAFE_FAMILY(int, int, 5)
__GPU_SAFE_FAMILY(unsigned int, uint, 6)
__GPU_SAFE_FAMILY(long, long, sizeof(long) == 8 ? 7 : 5)
__GPU_SAFE_FAMILY(unsigned long, ulong, sizeof(long) == 8 ? 8 : 6)
__GPU_SAFE_FAMILY(long long, longlong, 7)
__GPU_SAFE_FAMILY(unsigned long long, ulonglong, 8)
__GPU_SAFE_SCALAR(::__half, 9)
__GPU_SAFE_SCALAR(::gpu_half, 9)
__GPU_SAFE_SCALAR(::__nv_bfloat16, 10)
__GPU_SAFE_SCALAR(::gpu_bf16, 10)
__GPU_SAFE_FAMILY(float, float, 11)
__GPU_SAFE_FAMILY(double, double, 12)
__GPU_SAFE_SCALAR(char, 13)
__GPU_SAFE_SCALAR(bool, 13)

template <class _T, _Code _P> struct code {
    static const _Code value = alignment<_T>::value << 56 | size<_T>::value << 16 | scalar<_T>::value << 8 | _P;
};
template <class _T> struct parameter : code<_T, 1> {};
template <class _T> struct parameter<_T*> : code<_T, 2> {};
template <class _T> struct parameter<volatile _T*> : code<_T, 2> {};
template <class _T> struct parameter<const _T*> : code<_T, 3> {};
template <class _T> struct parameter<const volatile _T*> : code<_T, 3> {};
template <class _T> struct parameter<_T&> : parameter<_T*> {};
template <class _T> struct parameter<::__gpu_safe_shared<_T>> : code<_T, 4> {};

template <> struct parameter<::gpu_sampler> : code<::gpu_sampler, 6> {};
template <int _K, bool _W> struct parameter<::gpu_image<_K, _W>> : code<::gpu_image<_K, _W>, 16 + 2 * _K + _W> {};
template <class... _A> __device__ list<parameter<_A>::value...> of(void (*)(_A...));
}

template <class _T> __global__ void __gpu_safe_probe() {}
