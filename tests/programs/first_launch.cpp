// A kernel's first launch can wait for the whole device. This needs a process in which none has
// run.

#include <cuferry/cuferry.hpp>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <vector>

#include "support/buffers.hpp"
#include "support/kernels.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace {

using namespace support;

bool our_kernels_are_loaded_with_the_engine(const cuferry::engine& engine) {
  const buffer host(memory::pinned, 4_KiB);
  const buffer device(memory::device, host.size());
  const stream own;
  const held_stream unrelated(2s);
  for (const std::size_t shift : {0U, 3U}) {
    cuferry::memcpy(device.data(), host.data() + shift, 1_KiB,
                    cuferry::on(own).with(engine).via(cuferry::route::kernel));
  }
  const auto how = cuferry::on(own).with(engine).via(cuferry::route::kernel);
  cuferry::memcpy_2d(device.data(), 8, host.data(), 4, 2, 100, how);
  for (const std::size_t count : {2U, 1000U}) {
    std::vector<cuferry::segment> pieces(count);
    for (std::size_t i = 0; i < count; ++i) pieces[i] = {device.data() + 2 * i, host.data(), 1};
    cuferry::memcpy_batch(pieces, how);
  }
  return unrelated.holding();
}

bool a_pending_copy_survives_the_programs_first_launch(const cuferry::engine& engine) {
  const auto host = pattern(32, 64_MiB);
  const buffer device(memory::device, host.size());
  const stream other;
  const held_stream delayed(100ms);
  auto upload = cuferry::copy_async(host, device, cuferry::on(delayed).with(engine));
  auto elsewhere = std::async(std::launch::async, [&] { launch_delay(other.get(), 1us); });
  launch_empty_kernel(other.get());
  elsewhere.get();
  upload.wait();
  return holds_pattern(contents(device), 32);
}

}  // namespace

int main(int argc, char**) {  // NOLINT(bugprone-exception-escape)
  if (!has_gpu()) return exit_code_without_gpu();
  const cuferry::engine engine;
  // An argument says that all streams share one queue, where any held stream holds up the rest.
  const bool loaded = argc > 1 || our_kernels_are_loaded_with_the_engine(engine);
  const bool survived = a_pending_copy_survives_the_programs_first_launch(engine);
  std::printf("loaded with the engine: %s; survived: %s\n", loaded ? "yes" : "no",
              survived ? "yes" : "no");
  return loaded && survived ? EXIT_SUCCESS : EXIT_FAILURE;
}
