#pragma once

// What every test of the public API includes.

#include <cuferry/cuferry.hpp>
#include <cuferry/detail/kernels/table.hpp>

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cstddef>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "every_call.hpp"
#include "support/buffers.hpp"
#include "support/files.hpp"
#include "support/mirror.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace support {

using Catch::Matchers::ContainsSubstring;

/// An engine that stages on a machine with any number of CPUs.
inline cuferry::engine test_engine(std::size_t staging_bytes = cuferry::config{}.staging_bytes,
                                   int workers = 3) {
  cuferry::config settings;
  settings.staging_bytes = staging_bytes;
  settings.workers = workers;
  return cuferry::engine(settings);
}

/// Makes this a program that never included the kernels' header.
struct without_kernels {
  without_kernels() { cuferry::detail::registered_kernels() = nullptr; }
  without_kernels(const without_kernels&) = delete;
  without_kernels& operator=(const without_kernels&) = delete;
  ~without_kernels() { cuferry::enable_kernels(); }
};

/// Every way that a program can choose between DMA and kernels.
enum class routing { automatic, dma, kernel, no_kernels };

/// Sets one up while it lives.
class routed {
 public:
  routed(routing choice, const cuferry::policy& base) : how(base) {
    if (choice == routing::dma) how = base.via(cuferry::route::dma);
    if (choice == routing::kernel) how = base.via(cuferry::route::kernel);
    if (choice == routing::no_kernels) hidden_.emplace();
  }

  cuferry::policy how;

 private:
  std::optional<without_kernels> hidden_;
};

inline auto every_routing() {
  return Catch::Generators::values(
      {routing::automatic, routing::dma, routing::kernel, routing::no_kernels});
}

enum class form { blocking, async };

/// Copies with either call, and waits.
inline void copy_as(form call, void* dst, const void* src, std::size_t bytes,
                    const cuferry::policy& how = {}) {
  if (call == form::blocking) {
    cuferry::memcpy(dst, src, bytes, how);
  } else {
    cuferry::memcpy_async(dst, src, bytes, how).wait();
  }
}

/// Whether `bytes` of a pattern get to the device and back.
inline bool round_trips(form call, std::size_t bytes, const cuferry::policy& how = {}) {
  const guarded_buffer device(memory::device, bytes);
  const guarded_buffer back(memory::pageable, bytes, 16);
  copy_as(call, device.data(), pattern(bytes, bytes).data(), bytes, how);
  copy_as(call, back.data(), device.data(), bytes, how);
  return device.holds(bytes) && back.holds(bytes);
}

/// Checks that each call takes a pattern up, and that another brings it back.
inline void check_every_call(std::byte* host, std::byte* device, std::size_t bytes,
                             const cuferry::policy& how, bool is_other_gpus_stream = false) {
  std::vector<public_call> calls;
  for (const public_call& each : every_call()) {
    if (each.takes_any_stream || !is_other_gpus_stream) calls.push_back(each);
  }
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const public_call& up = calls[i];
    const public_call& down = calls[(i + 3) % calls.size()];
    CAPTURE(up.name, down.name);
    fill_pattern(host, bytes, 1 + i);
    up.start(device, host, bytes, how).wait();
    fill_pattern(host, bytes, 0);
    down.start(host, device, bytes, how).wait();
    CHECK(holds_pattern(host, bytes, 1 + i));
  }
}

/// The error that `action` throws. Fails the test if it throws none.
template <class Action>
cuferry::error error_from(const Action& action) {
  try {
    action();
  } catch (const cuferry::error& thrown) {
    return thrown;
  }
  throw std::logic_error("expected a cuferry::error, but nothing was thrown");
}

inline std::error_code cuda_code(cudaError_t status) { return {status, cuferry::cuda_category()}; }

/// Runs `body(0)` to `body(count - 1)` at once. Catch2's macros are not thread-safe, so each tells
/// whether it went well.
template <class Body>
bool all_threads(std::size_t count, const Body& body) {
  std::vector<std::future<bool>> results;
  results.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    results.push_back(std::async(std::launch::async, body, i));
  }
  bool all = true;
  for (auto& result : results) all = result.get() && all;
  return all;
}

}  // namespace support

using namespace support;  // NOLINT(google-global-names-in-headers)
