#include <cuda/stream_ref>

#include "testing.hpp"

// From a translation unit that is built with per-thread default streams.
std::vector<cuferry::policy> per_thread_default_policies();  // NOLINT(misc-use-internal-linkage)

namespace {

cudaStream_t stream_of(const cuferry::policy& how) { return how.options().stream; }

}  // namespace

TEST_CASE("stream 0 means what it does in the calling translation unit") {
  for (const auto& how : std::vector<cuferry::policy>{{}, cuferry::on(nullptr)}) {
    CHECK(stream_of(how) == cudaStreamLegacy);
  }
  for (const auto& how : per_thread_default_policies()) {
    CHECK(stream_of(how) == cudaStreamPerThread);
  }
}

TEST_CASE("a policy converts from a stream_ref") {
  const stream own;
  CHECK(stream_of(cuda::stream_ref(own.get())) == own.get());
  CHECK(stream_of(cuda::stream_ref(cudaStream_t{})) == cudaStreamLegacy);
}

TEST_CASE("a policy keeps its engine alive") {
  const auto how = cuferry::on(nullptr).with(test_engine(4_MiB));
  CHECK(round_trips(form::async, 2_MiB, how));
}
