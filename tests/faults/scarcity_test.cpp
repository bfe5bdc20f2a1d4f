// Fails each CUDA call, allocation, mapping and thread start of every public call, in turn.

#include "scarcity.hpp"

#include <array>
#include <filesystem>
#include <functional>
#include <new>

#include "fixtures.hpp"
#include "model/model.hpp"
#include "testing.hpp"

namespace {

/// What a failure might leak, but for the heap, which the address sanitizer watches.
auto held_resources() {
  const auto files = std::filesystem::directory_iterator("/proc/self/fd");
  return std::array{model::live_events(), model::registered_bytes(),
                    static_cast<std::size_t>(std::distance(begin(files), end(files)))};
}

/// Runs `action` with each failure, and then with none. `after(threw)` checks what each left.
void sweep(const std::function<void()>& action, const std::function<void(bool)>& after) {
  action();
  after(false);
  int failures = 0;
  for (const resource what :
       {resource::cuda_call, resource::allocation, resource::mapping, resource::thread}) {
    for (int nth = 1;; ++nth, ++failures) {
      CAPTURE(what, nth);
      const auto [hit, threw] = with_failure(what, nth, action);
      after(threw);
      if (hit) continue;
      CHECK_FALSE(threw);
      break;
    }
  }
  CHECK(failures > 3);
}

}  // namespace

TEST_CASE("whatever runs out, every call on a new engine is right or throws, and leaks nothing") {
  const public_call& call = every_call().at(GENERATE(range(std::size_t{0}, every_call().size())));
  const auto [kind, upload] =
      GENERATE(std::pair{memory::pageable, true}, std::pair{memory::pageable, false},
               std::pair{memory::pinned, false});
  CAPTURE(call.name, kind, upload);
  const buffer host(kind, 512_KiB + 16);
  const buffer device(memory::device, host.size());
  const buffer& src = upload ? host : device;
  const buffer& dst = upload ? device : host;
  const stream own;
  put_pattern(src.data(), src.size(), 1);
  cuferry::config settings;
  settings.staging_bytes = 1_MiB;
  settings.workers = 2;
  std::optional<decltype(held_resources())> usual;
  sweep(
      [&] {
        const cuferry::engine engine(settings);
        call.start(dst.data(), src.data(), src.size(), cuferry::on(own).with(engine)).wait();
        engine.check();
      },
      [&](bool threw) {
        REQUIRE((threw || holds_pattern(contents(dst), 1)));
        cuda_try(cudaStreamSynchronize(own.get()));
        put_pattern(dst.data(), dst.size(), 2);
        if (!usual) usual = held_resources();
        REQUIRE(held_resources() == usual);
      });
}

TEST_CASE("whatever runs out, a save leaves the old file or the new one, and nothing else") {
  const scratch_directory directory;
  const cuferry::file_ref file = directory / "saved";
  const buffer device = device_pattern(1, 600_KiB);
  const auto how = cuferry::policy().with(test_engine(2_MiB));
  const bool async = GENERATE(false, true);
  cuferry::file_options unsynced;
  unsynced.sync = false;
  sweep(
      [&] {
        if (async) {
          cuferry::write_file_async(file, device.data(), device.size(), how, unsynced).wait();
        } else {
          cuferry::write_file(file, device.data(), device.size(), how, unsynced);
        }
      },
      [&](bool threw) {
        REQUIRE(holds_pattern(file_contents(*file.path()), threw ? 2 : 1));
        REQUIRE(directory.file_count() == 1);
        put_file(*file.path(), pattern(2, 100));
      });
}

TEST_CASE("whatever runs out, the calls that only pin memory work or throw, and leak nothing") {
  const buffer host(memory::pageable, 64_KiB);
  const stream own(cudaStreamDefault);
  cuferry::config settings;
  settings.staging_bytes = 1_MiB;
  settings.workers = 1;
  const auto usual = held_resources();
  bool pinned = false;
  sweep(
      [&] {
        pinned = false;
        const cuferry::pinned_buffer plain(4_MiB);
        const cuferry::scoped_pin pin(host);
        cuferry::staging_pool staging(2_MiB, 1_MiB);
        const auto lease = staging.acquire(1000);
        staging.reserve();
        const cuferry::pinned_pool pool(4_MiB);
        pool.deallocate_async(pool.allocate(100), own);
        pool.deallocate(pool.allocate_async(3_MiB, own));
        pool.trim();
        cuferry::engine(settings).prepare();
        pinned = pin.pinned() && staging.pinned() == 2_MiB && pool.pinned() == 0;
      },
      [&](bool threw) {
        REQUIRE(threw != pinned);
        REQUIRE(held_resources() == usual);
      });
}

TEST_CASE("a callback's own bad_alloc stays what it is") {
  const buffer device(memory::device, 1_MiB);
  const auto sink = [](const std::byte*, std::size_t) { throw std::bad_alloc(); };
  CHECK_THROWS_AS(cuferry::download_chunks(device, sink), std::bad_alloc);
}

TEST_CASE_METHOD(faulting_device, "a failure is reported even if there is no memory to name it") {
  int reported = 0;
  cuferry::config settings;
  settings.on_error = [&](const cuferry::error&) { ++reported; };
  const buffer device(memory::device, 1000);
  std::vector<std::byte> host(device.size());
  const held_stream held;
  auto download =
      cuferry::copy_async(device, host, cuferry::on(held).with(cuferry::engine(settings)));
  model::raise_fault();
  CHECK(with_failure(resource::allocation, 1, [&] { download = {}; }).hit);
  CHECK(reported == 1);
}
