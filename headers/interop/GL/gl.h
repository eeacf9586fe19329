/* The OpenGL types that CUDA's interop calls take. */
#pragma once
typedef unsigned int GLenum;
typedef unsigned int GLuint;
