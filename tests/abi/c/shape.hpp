// Prints a C type on one line, as src/shape.rs describes a Rust type. This half of the probe is
// C++ because C has no way to take a function's type apart.
#include <cstdio>
#include <type_traits>

template <class T> struct Shape {
    static void print() {
        if constexpr (std::is_arithmetic_v<T>) {
            char kind = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
            std::printf("%c%zu", kind, 8 * sizeof(T));
        } else {
            std::printf(std::is_void_v<T> ? "void" : "(a type that the bindings lack)");
        }
    }
};

template <class T> struct Shape<T *> {
    static void print() {
        std::printf(std::is_const_v<T> ? "*const " : "*mut ");
        Shape<std::remove_cv_t<T>>::print();
    }
};

template <class T, std::size_t N> struct Shape<T[N]> {
    static void print() {
        std::printf("[");
        Shape<T>::print();
        std::printf("; %zu]", N);
    }
};

template <class R, class... Parameters> struct Shape<R (*)(Parameters...)> {
    static void print() {
        std::printf("fn(");
        ((Shape<Parameters>::print(), std::printf(", ")), ...);
        std::printf(") -> ");
        Shape<R>::print();
    }
};

#define NAME(name, ...) \
    template <> struct Shape<__VA_ARGS__> { static void print() { std::printf(name); } };

#define SHOW(...) Shape<std::remove_cv_t<__VA_ARGS__>>::print(), std::puts("");
