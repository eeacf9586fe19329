/* This folder stands in for the C library while generating, so that no machine's own shows. */
#pragma once
typedef __SIZE_TYPE__ size_t;
#define NULL ((void *)0)
