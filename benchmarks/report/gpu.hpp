#pragma once

#include "facts.hpp"

namespace report {

/// Makes `device` current, and asks CUDA about it.
/// @throws std::runtime_error if there is no driver or no such device, or it can't be used.
gpu_facts open_gpu(int device);

}  // namespace report
