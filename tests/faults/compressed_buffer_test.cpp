#include <cuda/std/span>

#include <cstddef>

#include "model/model.hpp"
#include "testing.hpp"

TEST_CASE("whichever CUDA call fails, a compressed buffer restores the right bytes or throws") {
  // Two windows of random bytes, so that the side stream takes part.
  constexpr std::size_t bytes = 1_MiB + 5000;
  constexpr std::size_t earlier_bytes = 3000;
  const buffer source = device_pattern(1, bytes);
  const buffer earlier = device_pattern(2, earlier_bytes);
  const buffer back(memory::device, bytes);
  const stream own;
  int failures = 0;
  // The first steps are single calls, and the later ones sample the windows' calls.
  for (int nth = 1;; nth += 1 + nth / 16) {
    CAPTURE(nth);
    cuferry::compressed_buffer<std::byte> stored;
    cuferry::copy(earlier, stored, own.get());
    model::fail_call(nth);
    try {
      cuferry::copy_async(source, stored, own.get()).detach();
      cuferry::copy(stored, back, own.get());
    } catch (const cuferry::error&) {
      ++failures;
    }
    const bool was_hit = !model::failed_call().empty();
    model::fail_call(0);
    if (stored.empty()) {
      CHECK_THAT(error_from([&] { cuferry::copy(stored, back); }).what(),
                 ContainsSubstring("its store failed"));
    } else {
      const cuda::std::span<std::byte> part(back.data(), stored.size());
      cuferry::copy(stored, part, own.get());
      CHECK(holds_pattern(contents(part.data(), part.size()), part.size() == bytes ? 1 : 2));
    }
    if (!was_hit) break;
  }
  CHECK(failures > 10);
}

TEST_CASE("a compressed buffer restores to another GPU, but only on a stream of that GPU") {
  const buffer source = device_pattern(1, 20_KiB);
  const stream on_first;
  cuda_try(cudaSetDevice(1));
  const buffer elsewhere(memory::device, source.size());
  cuda_try(cudaSetDevice(0));

  cuferry::compressed_buffer<std::byte> stored;
  cuferry::copy(source, stored, on_first.get());
  CHECK_THAT(error_from([&] { cuferry::copy(stored, elsewhere, on_first.get()); }).what(),
             ContainsSubstring("the stream's device"));
  cuferry::copy(stored, elsewhere);
  CHECK(holds_pattern(contents(elsewhere), 1));
}
