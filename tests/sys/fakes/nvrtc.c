/* An NVRTC 12.4 that, like the real one, opens its second library by bare name to compile. */
#include <dlfcn.h>

int nvrtcVersion(int *major, int *minor) {
    *major = 12;
    *minor = 4;
    return 0;
}

int nvrtcCompileProgram(void *program, int count, const char *const *options) {
    enum { BUILTIN_OPERATION_FAILURE = 7 };
    return dlopen("libnvrtc-builtins.so.12.4", RTLD_LAZY) ? 0 : BUILTIN_OPERATION_FAILURE;
}
