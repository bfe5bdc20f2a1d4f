// Forks again and again while another thread copies. It passes if it exits with status 0.

#include <cuferry/cuferry.hpp>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "support/buffers.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace {

using namespace support;

// The child destroys these as it exits.
std::optional<cuferry::engine> engine;
cuferry::pinned_vector<std::byte> elements;
cuferry::pinned_buffer pinned;
cuferry::staging_pool::lease lease;
cuferry::transfer pending;

bool is_refused(const std::function<void()>& call) {
  try {
    call();
  } catch (const cuferry::error& refusal) {
    return refusal.code() == std::errc::operation_not_permitted;
  }
  return false;
}

bool all_calls_are_refused(const buffer& device, std::vector<std::byte>& host) {
  const std::array<std::function<void()>, 11> calls{
      [] { pending.wait(); },
      [] { engine->prepare(); },
      [] { static_cast<void>(cuferry::default_engine()); },
      [] { static_cast<void>(cuferry::pinned_buffer(1)); },
      [] { static_cast<void>(cuferry::default_pinned_pool().allocate(1)); },
      [&] { static_cast<void>(cuferry::scoped_pin(host)); },
      [&] { cuferry::memcpy(host.data(), device.data(), 1); },
      [&] { cuferry::copy_async(device, host, {}).wait(); },
      [&] {
        cuferry::memcpy_batch({{host.data(), device.data(), 1}, {&host[2], device.data(), 1}});
      },
      [&] { cuferry::memcpy_2d(host.data(), 2, device.data(), 2, 1, 2); },
      [&] { cuferry::write_file("/dev/null", device.data(), 1); }};
  return std::all_of(calls.begin(), calls.end(), is_refused);
}

void fill_pinned_memory(std::uint64_t key) {
  fill_pattern(elements, key);
  fill_pattern(pinned.data(), pinned.size(), key);
  fill_pattern(lease.data(), lease.size(), key);
}

bool pinned_memory_holds(std::uint64_t key) {
  return holds_pattern(elements, key) && holds_pattern(pinned.data(), pinned.size(), key) &&
         holds_pattern(lease.data(), lease.size(), key);
}

/// The child must keep the bytes that it inherited, while the parent downloads others over them.
bool child_is_unharmed(const buffer& first, const buffer& second, std::vector<std::byte>& host) {
  const stream own;
  cuferry::copy(first, host, own);
  std::vector<std::byte> other(host.size());
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  pending = cuferry::copy_async(second, other, cuferry::on(own).with(*engine));
  std::array<int, 2> overwritten{};
  if (::pipe(overwritten.data()) != 0) return false;

  fill_pinned_memory(1);
  const pid_t child = ::fork();
  if (child == 0) {
    ::close(overwritten[1]);
    char nothing = 0;
    const bool well = ::read(overwritten[0], &nothing, 1) == 0 && holds_pattern(host, 1) &&
                      pinned_memory_holds(1) && all_calls_are_refused(first, host);
    fill_pinned_memory(3);
    std::exit(well ? EXIT_SUCCESS : EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe)
  }
  cuferry::copy(second, host, own);
  // The GPU must still reach the pages that the parent sees.
  cuferry::memcpy(elements.data(), second.data(), elements.size(), own);
  cuferry::memcpy(pinned.data(), second.data(), pinned.size(), own);
  cuferry::memcpy(lease.data(), second.data(), lease.size(), own);
  for (const int end : overwritten) ::close(end);
  int status = -1;
  ::waitpid(child, &status, 0);
  pending.wait();
  return status == 0 && holds_pattern(host, 2) && holds_pattern(other, 2) && pinned_memory_holds(2);
}

/// The child gets its pinned memory even if the parent can't map one more page.
bool child_inherits_without_room() {
  fill_pinned_memory(4);
  rlimit before{};
  ::getrlimit(RLIMIT_AS, &before);
  const rlimit full{0, before.rlim_max};
  ::setrlimit(RLIMIT_AS, &full);
  const pid_t child = ::fork();
  ::setrlimit(RLIMIT_AS, &before);
  if (child == 0) ::_exit(pinned_memory_holds(4) ? EXIT_SUCCESS : EXIT_FAILURE);
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (!has_gpu()) return exit_code_without_gpu();
  const buffer first = device_pattern(1, 2_MiB);
  const buffer second = device_pattern(2, first.size());
  std::vector<std::byte> host(first.size());
  engine.emplace();
  elements.resize(1000);
  pinned = cuferry::pinned_buffer(100_KiB);
  lease = cuferry::staging_pool(64_KiB).acquire(5000);
  if (!child_inherits_without_room()) {
    std::puts("a child that was forked with no addresses to spare lost its pinned memory");
    return EXIT_FAILURE;
  }

  std::atomic<bool> over{false};
  auto traffic = std::async(std::launch::async, [&] {
    const stream own;
    std::vector<std::byte> copy(first.size());
    for (std::uint64_t turn = 0; !over; ++turn) {
      cuferry::copy_async(turn % 2 == 0 ? first : second, copy, own).wait();
      if (!holds_pattern(copy, 1 + turn % 2)) return false;
    }
    return true;
  });
  const int wanted = argc > 1 ? std::stoi(argv[1]) : 200;
  int forks = 0;
  while (forks < wanted && child_is_unharmed(first, second, host)) ++forks;
  over = true;
  std::printf("%d of %d forks went well\n", forks, wanted);
  return traffic.get() && forks == wanted ? EXIT_SUCCESS : EXIT_FAILURE;
}
