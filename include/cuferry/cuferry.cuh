#pragma once

// All of cuferry, with its kernels, `convert` and `to_device`. Including it in one .cu file gives
// them to the whole executable or shared library.

#include <cuferry/convert.cuh>
#include <cuferry/cuferry.hpp>
#include <cuferry/detail/kernels/enable.cuh>
#include <cuferry/thrust.cuh>
