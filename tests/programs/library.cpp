#include "library.hpp"

#include <cuferry/cuferry.hpp>

const library LIBRARY{
    [](void* device) {
      const char byte = 1;
      cuferry::memcpy_async(device, &byte, 1, {}).wait();
      const auto totals = cuferry::default_engine().stats();
      return totals.staged_copies + totals.direct_copies;
    },
    [](cuferry::transfer& started, int descriptor, const void* device) {
      started = cuferry::write_file_async(descriptor, device, 1, {});
    },
    [](void* device, const void* byte) { cuferry::memcpy_async(device, byte, 1, {}).detach(); },
    [](cuferry::transfer& started) { started.wait(); }, cuferry::cuda_category};
