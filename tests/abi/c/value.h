/* Prints a constant on one line, as src/value.rs shows it. */
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

static inline void show_signed(long long value) { printf("%lld\n", value); }
static inline void show_unsigned(unsigned long long value) { printf("%llu\n", value); }
static inline void show_text(const char *text) { printf("text %s\n", text); }
static inline void show_address(const void *p) { printf("address %" PRIuPTR "\n", (uintptr_t)p); }

static inline void show_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    value != value ? puts("NaN") : printf("float %" PRIx32 "\n", bits);
}

static inline void show_double(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    value != value ? puts("NaN") : printf("double %" PRIx64 "\n", bits);
}

#define SHOW(value) _Generic((value),                                                           \
    signed char: show_signed, short: show_signed, int: show_signed, long: show_signed,          \
    long long: show_signed, unsigned char: show_unsigned, unsigned short: show_unsigned,        \
    unsigned: show_unsigned, unsigned long: show_unsigned, unsigned long long: show_unsigned,   \
    float: show_float, double: show_double, char *: show_text, default: show_address)(value);
