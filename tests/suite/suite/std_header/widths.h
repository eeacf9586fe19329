// Each thread has 12 elements of each input, which it takes as vectors of every width. The result of
// each expression goes to a row of its own of `out`.
#include <gpu_std.h>

#define JOIN2(a, b) a##b
#define JOIN(a, b) JOIN2(a, b)
#undef vload
#undef vstore
#define vload(at, from) ((from)[at])
#define vstore(value, at, to) ((to)[at] = (value))
#define PUT(W, value) vstore##W(value, at, out + row++ * a_len);
#define AT_WIDTH(body, W, lanes) \
    for (u64 at = global_id(0) * (12 / lanes); at < (global_id(0) + 1) * (12 / lanes); at++) { \
        u64 row = (lanes - 1) * (out_len / a_len / 4); \
        body(W, lanes) \
    }
#define AT_EVERY_WIDTH(body) \
    if (global_id(0) < a_len / 12) { AT_WIDTH(body, , 1) AT_WIDTH(body, 2, 2) AT_WIDTH(body, 3, 3) AT_WIDTH(body, 4, 4) }
#define make(T, x) (x)
#define make2(T, x) JOIN(make_, JOIN(T, 2))(x, x)
#define make3(T, x) JOIN(make_, JOIN(T, 3))(x, x, x)
#define make4(T, x) JOIN(make_, JOIN(T, 4))(x, x, x, x)
