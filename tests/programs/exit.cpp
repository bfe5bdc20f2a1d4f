// Leaves the process in the way that its argument names, with copies in flight. `repeat.cmake`
// wants status 0 and silence.

#include <cuferry/cuferry.hpp>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "support/buffers.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace {

using namespace support;

/// One of each thing that a program may still hold as it exits.
struct holdings {
  void fill() {
    // Leaked on purpose: freeing them would wait for the copies.
    const auto* const host = new buffer(memory::pageable, 16_MiB);
    const auto* const device = new buffer(memory::device, host->size());
    engine.emplace();
    pinned = cuferry::pinned_buffer(1_MiB);
    lease = cuferry::staging_pool(1_MiB).acquire(100);
    elements.resize(1000);
    pin = cuferry::scoped_pin(new buffer(memory::pageable, 4_KiB), 1);
    cuferry::copy_async(*host, *device, {}).detach();
    download = cuferry::copy_async(*device, *host, cuferry::policy().with(*engine));
  }

  std::optional<cuferry::engine> engine;
  cuferry::pinned_buffer pinned;
  cuferry::staging_pool::lease lease;
  cuferry::pinned_vector<int> elements;
  cuferry::scoped_pin pin;
  cuferry::transfer download;
};

// Constructed before cuferry starts, and so destroyed after its exit handler has run.
holdings global;

/// Still uses cuferry then.
struct latecomer {
  ~latecomer() {  // NOLINT(bugprone-exception-escape): that fails the test
    if (!global.engine) return;
    std::vector<char> host(100);
    for (int i = 0; i < 2; ++i) const cuferry::scoped_pin pin(host);
  }
} const last;

void start_copies() {
  global.fill();
  static holdings local;
  local.fill();
  thread_local holdings own;
  own.fill();
}

/// The buffer is younger than cuferry's exit handler, and so dies before that runs.
void copy_into_static_buffer(const cuferry::policy& how, std::chrono::milliseconds delay) {
  cuferry::default_engine().prepare();
  static const auto* const device = new buffer(memory::device, 64_MiB);
  static std::optional<hold> delayed;  // It outlives the buffer.
  static const buffer host(memory::pageable, device->size());
  delayed.emplace(cudaStreamLegacy, delay);
  cuferry::copy_async(*device, host, how).detach();
}

/// The replays are launched, but have not begun when `main` returns.
void replay_into_static_buffer() {
  static const auto* const device = new buffer(memory::device, 8_MiB);
  static const auto* const own = new stream;
  static std::optional<hold> delayed;
  static const struct checked_buffer : buffer {
    using buffer::buffer;
    ~checked_buffer() {
      if (!holds_pattern(*this, 1)) std::_Exit(EXIT_FAILURE);
    }
  } host(memory::pageable, device->size());
  put_pattern(device->data(), device->size(), 1);
  const graph captured(own->get(), [] {
    cuferry::memcpy_async(host.data() + 100, device->data() + 100, host.size() - 100, *own).wait();
    cuferry::memcpy_async(host.data(), device->data(), 100, *own).wait();
  });
  delayed.emplace(own->get(), 20ms);
  for (int i = 0; i < 5; ++i) captured.launch(own->get());
}

/// The stream goes on only after exit has lost its patience, which must be told.
void copy_behind_slow_stream() {
  static bool told = false;
  std::atexit([] {
    if (!told) std::_Exit(EXIT_FAILURE);
  });
  cuferry::config settings;
  settings.on_error = [](const cuferry::error& cut) {
    told = cut.code() == std::errc::operation_canceled;
  };
  global.engine.emplace(settings);
  copy_into_static_buffer(cuferry::policy().with(*global.engine), 1800ms);
}

/// Exit gives all of them one second together, and so ends before the first is released.
void copy_behind_many_held_streams() {
  static std::list<held_stream>* streams = nullptr;
  std::atexit([] {
    if (!streams->front().holding()) std::_Exit(EXIT_FAILURE);
  });
  cuferry::config settings;
  settings.on_error = nullptr;
  const auto& host = *new buffer(memory::pageable, 1_KiB);
  const auto& device = *new buffer(memory::device, host.size());
  const auto& engines = *new std::array{cuferry::engine(settings), cuferry::engine(settings)};
  streams = new std::list<held_stream>;
  for (std::size_t i = 0; i < 6; ++i) {
    const auto how = cuferry::on(streams->emplace_back(3s)).with(engines.at(i % 2));
    cuferry::copy_async(host, device, how).detach();
  }
}

void leave() { std::exit(EXIT_SUCCESS); }  // NOLINT(concurrency-mt-unsafe)

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (!has_gpu()) return exit_code_without_gpu();
  const std::string way = argc > 1 ? argv[1] : "";
  if (way == "static") {
    std::thread([] { copy_into_static_buffer({}, 20ms); }).join();
  } else if (way == "static_from_thread") {
    copy_into_static_buffer({}, 20ms);
    std::thread(leave).join();
  } else if (way == "graph") {
    replay_into_static_buffer();
  } else if (way == "many_held") {
    copy_behind_many_held_streams();
  } else if (way == "slow") {
    copy_behind_slow_stream();
  } else {
    start_copies();
    if (way == "idle") cuda_try(cudaDeviceSynchronize());
    if (way == "exit") leave();
    if (way == "exit_from_thread") std::thread(leave).join();
    if (way != "idle" && way != "return") return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
