// Default streams and default engines in a process with two GPUs.

#include <memory>

#include "engine_state.hpp"
#include "fixtures.hpp"
#include "model/model.hpp"
#include "testing.hpp"

namespace {

/// Has the second GPU's default stream put pattern `key` into its `memory` after a delay. The first
/// GPU is current afterwards.
class late_writer {
 public:
  late_writer(const buffer& far, std::uint64_t key, cudaStream_t where)
      : source_(memory::pinned, far.size()) {
    fill_pattern(source_, key);
    cuda_try(cudaSetDevice(1));
    load_default_kernels();  // Later, that would end the delay.
    delay_.emplace(where, 30ms);
    cuda_try(cudaMemcpyAsync(far.data(), source_.data(), far.size(), cudaMemcpyDefault, where));
    cuda_try(cudaSetDevice(0));
  }

 private:
  buffer source_;
  std::optional<hold> delay_;
};

}  // namespace

TEST_CASE("every call on a default stream follows that stream on the GPU that it reads") {
  const buffer far = on_second_device(GENERATE(4_KiB, 640_KiB));
  const buffer near(GENERATE(memory::pageable, memory::pinned, memory::device), far.size());
  cudaStream_t where = GENERATE(cudaStreamLegacy, cudaStreamPerThread);
  std::uint64_t key = 0;
  for (const public_call& call : every_call()) {
    CAPTURE(call.name, far.size(), where);
    const late_writer writer(far, ++key, where);
    call.start(near.data(), far.data(), far.size(), where).wait();
    CHECK(holds_pattern(contents(near), key));
  }
}

TEST_CASE("a batch and a save follow a GPU that comes last in their list") {
  const std::size_t count = GENERATE(2U, 5000U);
  const buffer far = on_second_device(64);
  const buffer near = device_pattern(1, 128 * count);
  std::vector<std::byte> host(near.size());
  std::vector<cuferry::segment> pieces;
  std::vector<cuferry::const_file_entry> entries;
  for (std::size_t i = 0; i < count; ++i) {
    const std::byte* const src = i + 1 < count ? near.data() + 128 * i : far.data();
    pieces.push_back({&host[64 * i], src, 64});
    entries.push_back({src, 64 * i, 64});
  }
  const auto last_of = [](const std::byte* end) { return std::vector<std::byte>(end - 64, end); };
  {
    const late_writer writer(far, 2, cudaStreamLegacy);
    cuferry::memcpy_batch(pieces);
    CHECK(holds_pattern(last_of(&host[64 * count]), 2));
  }
  const scratch_directory directory;
  const late_writer writer(far, 3, cudaStreamLegacy);
  if (GENERATE(false, true)) {
    cuferry::write_file_async(directory / "saved", entries, {}).wait();
  } else {
    cuferry::write_file(directory / "saved", entries);
  }
  const auto saved = file_contents(directory / "saved");
  CHECK(holds_pattern(last_of(saved.data() + saved.size()), 3));
}

TEST_CASE("later work on the other GPU's default stream sees an async copy, which doesn't wait") {
  const buffer far = on_second_device(64_KiB);
  const buffer near(GENERATE(memory::pageable, memory::pinned, memory::device), far.size());
  const buffer seen(memory::pinned, far.size());
  put_pattern(near.data(), near.size(), 1);
  static_cast<void>(cuferry::default_engine(1));
  const hold delay(cudaStreamLegacy, 200ms);
  const auto copy = cuferry::copy_async(near, far, {});
  CHECK(delay.holding());
  cuda_try(cudaSetDevice(1));
  cuda_try(cudaMemcpy(seen.data(), far.data(), far.size(), cudaMemcpyDefault));
  cuda_try(cudaSetDevice(0));
  CHECK(holds_pattern(seen, 1));
}

TEST_CASE("the default engines share their workers, and a dead context's engine goes") {
  CHECK(state_of(cuferry::default_engine(0))->host == state_of(cuferry::default_engine(1))->host);

  cuda_try(cudaSetDevice(1));
  cuferry::default_engine().prepare();
  const std::weak_ptr<cuferry::detail::engine_state> second = state_of(cuferry::default_engine());
  cuda_try(cudaDeviceReset());
  cuda_try(cudaSetDevice(0));
  CHECK(round_trips(form::async, 4_MiB));
  CHECK(second.expired());
}
