/* An NCCL 2.18 with two functions. */
int ncclGetVersion(int *version) {
    *version = 21805;
    return 0;
}

int ncclGroupEnd(void) {
    enum { INVALID_USAGE = 5 };
    return INVALID_USAGE;
}
