// Ends a process in the way that its argument names. It passes if it exits with status 0.

#include <cuferry/cuferry.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <string>
#include <thread>

#include "support/buffers.hpp"
#include "support/pattern.hpp"

namespace {

using namespace support;

// Constructed before cuferry starts, and so destroyed after its exit handler has run.
std::optional<cuferry::engine> global_engine;
cuferry::pinned_buffer global_buffer;
cuferry::transfer global_transfer;

void start_copies() {
  // Leaked on purpose: freeing them would wait for the copies.
  static const auto* const host = new buffer(memory::pageable, 128_MiB);
  static const auto* const device = new buffer(memory::device, host->size());
  global_engine.emplace();
  global_buffer = cuferry::pinned_buffer(1_MiB);
  cuferry::copy_async(*host, *device, {}).detach();
  global_transfer = cuferry::copy_async(*device, *host, cuferry::policy().with(*global_engine));
}

/// The buffer is younger than cuferry's exit handler, and so dies before that runs.
void start_copy_into_static_buffer() {
  cuferry::default_engine().prepare();
  static const auto* const device = new buffer(memory::device, 64_MiB);
  static const buffer host(memory::pageable, device->size());
  cuferry::copy_async(*device, host, {}).detach();
}

bool forked_child_is_refused_and_exits() {
  start_copies();
  const pid_t child = ::fork();
  if (child == 0) {
    try {
      global_transfer.wait();
    } catch (const cuferry::error& refused) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe)
      std::exit(refused.code() == std::errc::operation_not_permitted ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    std::abort();
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  global_transfer.wait();
  return status == 0;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (!has_gpu()) return exit_code_without_gpu();
  const std::string way = argc > 1 ? argv[1] : "";
  if (way == "fork") return forked_child_is_refused_and_exits() ? EXIT_SUCCESS : EXIT_FAILURE;
  if (way == "static") {
    start_copy_into_static_buffer();
    return EXIT_SUCCESS;
  }
  start_copies();
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (way == "exit") std::thread([] { std::exit(EXIT_SUCCESS); }).join();
  return way == "return" ? EXIT_SUCCESS : EXIT_FAILURE;
}
