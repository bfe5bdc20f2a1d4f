#pragma once

// Each public call as a plain copy of bytes, so that one test can hold all of them to a promise.

#include <cuferry/policy.hpp>
#include <cuferry/transfer.hpp>

#include <cstddef>
#include <vector>

namespace support {

struct public_call {
  const char* name;
  bool async;  ///< It returns without waiting for the stream.

  /// Both sides are aligned to 8 bytes, the size is a multiple of 16, and one side is device
  /// memory. Once it has run on a thread with that size, it allocates nothing of its own there.
  cuferry::transfer (*start)(std::byte* dst, const std::byte* src, std::size_t bytes,
                             const cuferry::policy& how);

  bool takes_any_stream =
      true;  ///< Otherwise it refuses a stream of another GPU than its memory's.
};

const std::vector<public_call>& every_call();

}  // namespace support
