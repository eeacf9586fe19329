/* NCCL's host API. */
#include <nccl.h>
